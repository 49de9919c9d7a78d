// RUN: tile-opt %s > %t.mlir
// RUN: tile-opt %t.mlir | FileCheck %s
//
// Every op that the front end emits prints in a form that parses again.

// CHECK: tile.kernel "memory" ["x", "counts", "n"] attributes {cluster = 2 : i64, warpgroups = 2 : i64} {
tile.kernel "memory" ["x", "counts", "n"] attributes {cluster = 2 : i64, warpgroups = 2 : i64} {
^bb0(%x: !tile.global<?x64xf16>, %counts: !tile.global<8xi32>, %n: i32):
  // CHECK: tile.program_id
  %id = tile.program_id
  // CHECK: tile.program_count
  %blocks = tile.program_count
  // CHECK: tile.cluster_rank
  %rank = tile.cluster_rank
  // CHECK: tile.dim %{{.+}}, 0 : !tile.global<?x64xf16>
  %height = tile.dim %x, 0 : !tile.global<?x64xf16>
  // CHECK: tile.await %{{.+}} : (!tile.global<8xi32>) -> !tile.global<8xi32>
  %ready = tile.await %counts : (!tile.global<8xi32>) -> !tile.global<8xi32>
  // CHECK: tile.iota : tensor<8xi32>
  %rows = tile.iota : tensor<8xi32>
  // CHECK: tile.window %{{.+}}[%{{.+}}, %{{.+}}] spans [0, 64] : (!tile.global<?x64xf16>, tensor<8xi32>, i32) -> !tile.window<8x64xf16>
  %w = tile.window %x[%rows, %n] spans [0, 64] : (!tile.global<?x64xf16>, tensor<8xi32>, i32) -> !tile.window<8x64xf16>
  // CHECK: tile.load %{{.+}} : (!tile.window<8x64xf16>) -> tensor<8x64xf16>
  %t = tile.load %w : (!tile.window<8x64xf16>) -> tensor<8x64xf16>
  // CHECK: tile.window %{{.+}}[%{{.+}}] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  %count = tile.window %ready[%id] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  %mask = arith.cmpi slt, %id, %n : i32
  // CHECK: tile.load %{{.+}} if %{{.+}} : (!tile.window<i32>, i1) -> i32
  %seen = tile.load %count if %mask : (!tile.window<i32>, i1) -> i32
  // CHECK: tile.store %{{.+}}, %{{.+}} : (!tile.window<i32>, i32) -> ()
  tile.store %count, %n : (!tile.window<i32>, i32) -> ()
  // CHECK: tile.store %{{.+}}, %{{.+}} if %{{.+}} : (!tile.window<i32>, i32, i1) -> ()
  tile.store %count, %n if %mask : (!tile.window<i32>, i32, i1) -> ()
  // CHECK: tile.atomic min %{{.+}}, %{{.+}} : !tile.window<i32>
  %old = tile.atomic min %count, %n : !tile.window<i32>
  // CHECK: tile.ring 4 {overlap}
  %ring = tile.ring 4 {overlap}
  // CHECK: tile.ring 2 beside %{{.+}}
  %small = tile.ring 2 beside %ring
  // CHECK: tile.fetch %{{.+}}[%{{.+}}] : (!tile.window<8x64xf16>) -> !tile.shared<8x64xf16>
  %fetched = tile.fetch %ring[%w] : (!tile.window<8x64xf16>) -> !tile.shared<8x64xf16>
  // CHECK: tile.stage %{{.+}} : tensor<8x64xf16> -> !tile.shared<8x64xf16>
  %staged = tile.stage %t : tensor<8x64xf16> -> !tile.shared<8x64xf16>
  // CHECK: tile.view %{{.+}}[%{{.+}}, %{{.+}}] : !tile.shared<8x64xf16> -> !tile.shared<8x16xf16>
  %view = tile.view %staged[%n, %n] : !tile.shared<8x64xf16> -> !tile.shared<8x16xf16>
  // CHECK: tile.read %{{.+}} : !tile.shared<8x16xf16> -> tensor<8x16xf16>
  %read = tile.read %view : !tile.shared<8x16xf16> -> tensor<8x16xf16>
}

// CHECK: tile.kernel "asynchrony"
tile.kernel "asynchrony" ["x", "counts", "n"] attributes {cluster = 2 : i64} {
^bb0(%x: !tile.global<?xf32>, %counts: !tile.global<8xi32>, %n: i32):
  // CHECK: tile.ring 2 {multicast}
  %ring = tile.ring 2 {multicast}
  %id = tile.program_id
  %counter = tile.window %counts[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // CHECK: %[[STEP:.+]] = tile.tickets %{{.+}} : !tile.window<i32>
  %step = tile.tickets %counter : !tile.window<i32>
  // CHECK: scf.for {{.+}} step %[[STEP]]
  scf.for %item = %id to %n step %step : i32 {
    %w = tile.window %x[%item] spans [8] : (!tile.global<?xf32>, i32) -> !tile.window<8xf32>
    %t = tile.load %w : (!tile.window<8xf32>) -> tensor<8xf32>
    // CHECK: tile.store %{{.+}}, %{{.+}} {bulk} : (!tile.window<8xf32>, tensor<8xf32>) -> ()
    tile.store %w, %t {bulk} : (!tile.window<8xf32>, tensor<8xf32>) -> ()
  } {tile.persistent}
}

// CHECK: tile.kernel "tiles" ["scale"] {
tile.kernel "tiles" ["scale"] {
^bb0(%scale: f32):
  %half = arith.truncf %scale : f32 to f16
  // CHECK: tile.broadcast %{{.+}} : f16 -> tensor<64x16xf16>
  %a = tile.broadcast %half : f16 -> tensor<64x16xf16>
  // CHECK: tile.slice %{{.+}} axis 0 from 32 : tensor<64x16xf16> -> tensor<8x16xf16>
  %b = tile.slice %a axis 0 from 32 : tensor<64x16xf16> -> tensor<8x16xf16>
  // CHECK: tile.dot %{{.+}}, %{{.+}} : (tensor<64x16xf16>, tensor<8x16xf16>) -> tensor<64x8xf32>
  %c = tile.dot %a, %b : (tensor<64x16xf16>, tensor<8x16xf16>) -> tensor<64x8xf32>
  // CHECK: tile.dot %{{.+}}, %{{.+}}, %{{.+}} : (tensor<64x16xf16>, tensor<8x16xf16>, tensor<64x8xf32>) -> tensor<64x8xf32>
  %d = tile.dot %a, %b, %c : (tensor<64x16xf16>, tensor<8x16xf16>, tensor<64x8xf32>) -> tensor<64x8xf32>
  // CHECK: tile.transpose %{{.+}} : tensor<64x8xf32> -> tensor<8x64xf32>
  %turned = tile.transpose %d : tensor<64x8xf32> -> tensor<8x64xf32>
  // CHECK: tile.reshape %{{.+}} : tensor<64x8xf32> -> tensor<512xf32>
  %flat = tile.reshape %d : tensor<64x8xf32> -> tensor<512xf32>
  // CHECK: tile.concat %{{.+}}, %{{.+}} axis 1 : (tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<64x16xf32>
  %joined = tile.concat %c, %d axis 1 : (tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<64x16xf32>
  // CHECK: tile.reduce max %{{.+}} axis 1 : tensor<64x8xf32> -> tensor<64xf32>
  %largest = tile.reduce max %d axis 1 : tensor<64x8xf32> -> tensor<64xf32>
  // CHECK: tile.reduce add %{{.+}} axis 0 : tensor<512xf32> -> f32
  %sum = tile.reduce add %flat axis 0 : tensor<512xf32> -> f32
  // CHECK: tile.cluster_sum %{{.+}} : tensor<64x8xf32>
  %total = tile.cluster_sum %d : tensor<64x8xf32>
}
