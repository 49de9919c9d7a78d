#ifndef MOEJIT_DIALECT_TYPES
#define MOEJIT_DIALECT_TYPES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::moejit::tile";
  let summary = "Sequential programs over tiles, and their split into producers and consumers";
  let description = [{
    A tile in registers is a builtin `tensor` of static shape, so `arith`, `math` and `scf` supply
    arithmetic and control flow. This dialect adds memory, matrix products and changes of shape.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::scf::SCFDialect"
  ];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Tile_Type<string name, string typeMnemonic> : TypeDef<Tile_Dialect, name> {
  let mnemonic = typeMnemonic;
}

class Tile_ShapedType<string name, string typeMnemonic> : Tile_Type<name, typeMnemonic> {
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` custom<Shape>($shape, $elementType) `>`";
}

def Tile_Global : Tile_ShapedType<"Global", "global"> {
  let summary = "a tensor in global memory";
  let description = [{
    A kernel's argument, such as `!tile.global<?x512xbf16>`. The last axis has unit stride; the other
    strides, and each `?`, are given at launch.
  }];
}

def Tile_Window : Tile_ShapedType<"Window", "window"> {
  let summary = "a tile-shaped part of a global tensor";
}

def Tile_Shared : Tile_ShapedType<"Shared", "shared"> {
  let summary = "an immutable tile in shared memory";
}

def Tile_Accumulator : Tile_ShapedType<"Accumulator", "accumulator"> {
  let summary = "a sum of products in tensor memory";
  let description = [{ Each value of this type has one use, which takes over its memory. }];
}

def Tile_Ring : Tile_Type<"Ring", "ring"> {
  let summary = "a ring of shared-memory slots";
}

def Tile_Slot : Tile_Type<"Slot", "slot"> {
  let summary = "a consumer's hold on one slot of a ring";
}

def Tile_Registers : StaticShapeTensorOf<[AnyType]>;
def Tile_AnyTile : AnyTypeOf<[Tile_Registers, Tile_Shared]>;
def Tile_Sums : 2DTensorOf<[F32, I32]>;
def Tile_AnySums : AnyTypeOf<[Tile_Sums, Tile_Accumulator]>;
def Tile_Scalar : AnyTypeOf<[AnyInteger, AnyFloat]>;
def Tile_ScalarOrRegisters : AnyTypeOf<[Tile_Scalar, Tile_Registers]>;

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "which thread and register hold each element of a tile";
  let description = [{
    `#tile.layout<[8:4, 2, 4:32], [2, 4:1]>` lists the digits of each axis, lowest first. `8:4` is a
    digit of the thread index and `2` a digit of the register index. See `Layout`.
  }];
  let parameters = (ins "::moejit::tile::Layout":$layout);
  let hasCustomAssemblyFormat = 1;
}

def Tile_Combiner : I32Enum<"Combiner", "how two values combine", [
    I32EnumCase<"Add", 0, "add">, I32EnumCase<"Max", 1, "max">, I32EnumCase<"Min", 2, "min">]> {
  let cppNamespace = "::moejit::tile";
}
def Tile_CombinerAttr : EnumAttr<Tile_Dialect, Tile_Combiner, "combiner">;

#endif
