// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// A cast of nothing stands for any value of its type.

%t = builtin.unrealized_conversion_cast to tensor<2xf32>
// expected-error @below {{can only repeat axes of extent 1, but turns 'tensor<2xf32>' into 'tensor<8xf32>'}}
%r = tile.broadcast %t : tensor<2xf32> -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{can only repeat axes of extent 1, but turns 'tensor<8xf32>' into 'tensor<8x8xf32>'}}
%r = tile.broadcast %t : tensor<8xf32> -> tensor<8x8xf32>

// -----

%t = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs the shape and element type of 'tensor<8xi32>', but got 'tensor<8xf32>'}}
%r = tile.broadcast %t : i32 -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8x8xf32>
// expected-error @below {{must keep the 64 elements of 'tensor<8x8xf32>', but gives 'tensor<8xf32>'}}
%r = tile.reshape %t : tensor<8x8xf32> -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<1xf32>
// expected-error @below {{must keep the 1 elements of 'tensor<1xf32>', but gives 'tensor<f32>'}}
%r = tile.reshape %t : tensor<1xf32> -> tensor<f32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{cannot move a tile between registers and shared memory}}
%r = tile.reshape %t : tensor<8xf32> -> !tile.shared<1x8xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8x8xf32>
// expected-error @below {{of a shared tile must keep the last axis, and cannot take a view}}
%r = tile.reshape %t : !tile.shared<8x8xf32> -> !tile.shared<4x16xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8xf32>
%i = builtin.unrealized_conversion_cast to i32
%v = tile.view %t[%i] : !tile.shared<8xf32> -> !tile.shared<4xf32>
// expected-error @below {{of a shared tile must keep the last axis, and cannot take a view}}
%r = tile.reshape %v : !tile.shared<4xf32> -> !tile.shared<1x4xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<2x4xf32>', but got 'tensor<2x4xi32>'}}
%r = tile.reshape %t : tensor<8xf32> -> tensor<2x4xi32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{needs a matrix, but got 'tensor<8xf32>'}}
%r = tile.transpose %t : tensor<8xf32> -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8x4xf32>
// expected-error @below {{needs the shape and element type of 'tensor<4x8xf32>', but got 'tensor<8x4xf32>'}}
%r = tile.transpose %t : tensor<8x4xf32> -> tensor<8x4xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{has axis 1, outside 'tensor<8xf32>'}}
%r = tile.slice %t axis 1 from 0 : tensor<8xf32> -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8x8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<8x8xf32>', but got 'tensor<8xf32>'}}
%r = tile.slice %t axis 0 from 0 : tensor<8x8xf32> -> tensor<8xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{takes 4 positions from 5 of an axis of 8}}
%r = tile.slice %t axis 0 from 5 : tensor<8xf32> -> tensor<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{takes 4 positions from -1 of an axis of 8}}
%r = tile.slice %t axis 0 from -1 : tensor<8xf32> -> tensor<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8x8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<4x8xf32>', but got 'tensor<4x4xf32>'}}
%r = tile.slice %t axis 0 from 0 : tensor<8x8xf32> -> tensor<4x4xf32>

// -----

// expected-error @below {{needs at least one tile}}
%r = tile.concat axis 0 : () -> tensor<8xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<8xf32>
%b = builtin.unrealized_conversion_cast to tensor<4xf32>
// expected-error @below {{needs the shape and element type of 'tensor<8xf32>', but got 'tensor<4xf32>'}}
%r = tile.concat %a, %b axis 0 : (tensor<8xf32>, tensor<4xf32>) -> tensor<12xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{has axis 1, outside 'tensor<8xf32>'}}
%r = tile.concat %a axis 1 : (tensor<8xf32>) -> tensor<8xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<8xf32>
%b = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<16xf32>', but got 'tensor<8xf32>'}}
%r = tile.concat %a, %b axis 0 : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x16xf16>
%b = builtin.unrealized_conversion_cast to !tile.shared<16x8xf16>
// expected-error @below {{needs two matrices with equal last axes, but got '!tile.shared<64x16xf16>' and '!tile.shared<16x8xf16>'}}
%r = tile.dot %a, %b : (!tile.shared<64x16xf16>, !tile.shared<16x8xf16>) -> tensor<64x8xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x16xf16>
%b = builtin.unrealized_conversion_cast to !tile.shared<16xf16>
// expected-error @below {{needs two matrices with equal last axes, but got '!tile.shared<64x16xf16>' and '!tile.shared<16xf16>'}}
%r = tile.dot %a, %b : (!tile.shared<64x16xf16>, !tile.shared<16xf16>) -> tensor<64x1xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x16xf16>
%b = builtin.unrealized_conversion_cast to !tile.shared<8x16xbf16>
// expected-error @below {{needs both operands in f16, bf16, e4m3 or i8, but got 'f16' and 'bf16'}}
%r = tile.dot %a, %b : (!tile.shared<64x16xf16>, !tile.shared<8x16xbf16>) -> tensor<64x8xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<8x8xf32>
%b = builtin.unrealized_conversion_cast to tensor<8x8xf32>
// expected-error @below {{needs both operands in f16, bf16, e4m3 or i8, but got 'f32' and 'f32'}}
%r = tile.dot %a, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x16xf16>
%b = builtin.unrealized_conversion_cast to !tile.shared<8x16xf16>
%c = builtin.unrealized_conversion_cast to tensor<8x8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<64x8xf32>', but got 'tensor<8x8xf32>'}}
%r = tile.dot %a, %b, %c : (!tile.shared<64x16xf16>, !tile.shared<8x16xf16>, tensor<8x8xf32>) -> tensor<64x8xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x16xf16>
%b = builtin.unrealized_conversion_cast to !tile.shared<8x16xf16>
// expected-error @below {{needs the shape and element type of 'tensor<64x8xf32>', but got 'tensor<8x64xf32>'}}
%r = tile.dot %a, %b : (!tile.shared<64x16xf16>, !tile.shared<8x16xf16>) -> tensor<8x64xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{has axis 1, outside 'tensor<8xf32>'}}
%r = tile.reduce add %t axis 1 : tensor<8xf32> -> f32

// -----

%t = builtin.unrealized_conversion_cast to tensor<8x4xf32>
// expected-error @below {{needs the shape and element type of 'tensor<4xf32>', but got 'tensor<8xf32>'}}
%r = tile.reduce add %t axis 0 : tensor<8x4xf32> -> tensor<8xf32>

// -----

tile.kernel "k" [] {
  %i = tile.iota : tensor<8xi32>
  // expected-error @+1 {{needs a narrower type of whole bytes}}
  %r = tile.split_bits %i : tensor<8xi32> -> tensor<8xf32>
}

// -----

tile.kernel "k" [] {
  %i = tile.iota : tensor<8xi32>
  // expected-error @+1 {{needs the shape and element type of 'tensor<16xf16>'}}
  %r = tile.split_bits %i : tensor<8xi32> -> tensor<8xf16>
}

// -----

// expected-error @+1 {{needs the widest access of each argument}}
tile.kernel "k" [] attributes {widest = array<i32: 4>} {
^bb0:
}

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{axis}}
%s = tile.cumsum %t axis 1 : tensor<8xf32>

// -----

%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs one text more than it has values}}
tile.print ["row "] %i : i32
