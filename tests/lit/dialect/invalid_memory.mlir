// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// A cast of nothing stands for any value of its type.

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
// expected-error @below {{has axis 1, outside '!tile.global<8xf32>'}}
%r = tile.dim %x, 1 : !tile.global<8xf32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
// expected-error @below {{must give back the types that it takes}}
%r = tile.await %x : (!tile.global<8xf32>) -> !tile.global<8xi32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8x8xf32>
%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs 2 indices and spans for '!tile.global<8x8xf32>'}}
%r = tile.window %x[%i] spans [8] : (!tile.global<8x8xf32>, i32) -> !tile.window<8xf32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs 1 indices and spans for '!tile.global<8xf32>'}}
%r = tile.window %x[%i] spans [8, 8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs a scalar start and a positive length for the span on axis 0}}
%r = tile.window %x[%i] spans [-1] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
%i = builtin.unrealized_conversion_cast to tensor<8xi32>
// expected-error @below {{needs a scalar start and a positive length for the span on axis 0}}
%r = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, tensor<8xi32>) -> !tile.window<8xf32>

// -----

%x = builtin.unrealized_conversion_cast to !tile.global<8xf32>
%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs the shape and element type of 'tensor<4xf32>', but got '!tile.window<8xf32>'}}
%r = tile.window %x[%i] spans [4] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>

// -----

%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
// expected-error @below {{needs the shape and element type of '!tile.window<8xf32>', but got 'tensor<8xf16>'}}
%r = tile.load %w : (!tile.window<8xf32>) -> tensor<8xf16>

// -----

%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
%m = builtin.unrealized_conversion_cast to tensor<4xi1>
// expected-error @below {{needs a mask shaped like '!tile.window<8xf32>', but got 'tensor<4xi1>'}}
%r = tile.load %w if %m : (!tile.window<8xf32>, tensor<4xi1>) -> tensor<8xf32>

// -----

%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
%t = builtin.unrealized_conversion_cast to tensor<4xf32>
// expected-error @below {{needs the shape and element type of '!tile.window<8xf32>', but got 'tensor<4xf32>'}}
tile.store %w, %t : (!tile.window<8xf32>, tensor<4xf32>) -> ()

// -----

%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
%t = builtin.unrealized_conversion_cast to tensor<8xf32>
%m = builtin.unrealized_conversion_cast to i1
// expected-error @below {{needs a mask shaped like '!tile.window<8xf32>', but got 'i1'}}
tile.store %w, %t if %m : (!tile.window<8xf32>, tensor<8xf32>, i1) -> ()

// -----

%w = builtin.unrealized_conversion_cast to !tile.window<8xi32>
%n = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs the shape and element type of '!tile.window<8xi32>', but got 'i32'}}
%r = tile.atomic add %w, %n : !tile.window<8xi32>

// -----

tile.kernel "k" [] {
  // expected-error @below {{attribute 'slots' failed to satisfy constraint: 64-bit signless integer attribute whose value is non-negative whose maximum value is 32}}
  %ring = tile.ring 33
}

// -----

%ring = builtin.unrealized_conversion_cast to !tile.ring
// expected-error @below {{needs at least one window, and one result for each}}
tile.fetch %ring[] : () -> ()

// -----

%ring = builtin.unrealized_conversion_cast to !tile.ring
%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
// expected-error @below {{needs at least one window, and one result for each}}
tile.fetch %ring[%w] : (!tile.window<8xf32>) -> ()

// -----

%ring = builtin.unrealized_conversion_cast to !tile.ring
%w = builtin.unrealized_conversion_cast to !tile.window<f32>
// expected-error @below {{needs a window of at least one axis; load a scalar instead}}
%r = tile.fetch %ring[%w] : (!tile.window<f32>) -> !tile.shared<f32>

// -----

%ring = builtin.unrealized_conversion_cast to !tile.ring
%w = builtin.unrealized_conversion_cast to !tile.window<8xf32>
// expected-error @below {{needs the shape and element type of '!tile.window<8xf32>', but got '!tile.shared<4xf32>'}}
%r = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xi1>
// expected-error @below {{cannot put booleans in shared memory}}
%r = tile.stage %t : tensor<8xi1> -> !tile.shared<8xi1>

// -----

%t = builtin.unrealized_conversion_cast to tensor<8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<8xf32>', but got '!tile.shared<8xf16>'}}
%r = tile.stage %t : tensor<8xf32> -> !tile.shared<8xf16>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8xf32>
// expected-error @below {{needs the shape and element type of 'tensor<8xf32>', but got 'tensor<4xf32>'}}
%r = tile.read %t : !tile.shared<8xf32> -> tensor<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8x8xf32>
%i = builtin.unrealized_conversion_cast to i32
// expected-error @below {{needs 2 offsets and axes}}
%r = tile.view %t[%i] : !tile.shared<8x8xf32> -> !tile.shared<4x8xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8xf32>
%i = arith.constant 6 : i32
// expected-error @below {{takes 4 positions from 6 of an axis of 8}}
%r = tile.view %t[%i] : !tile.shared<8xf32> -> !tile.shared<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8xf32>
%i = arith.constant -1 : i32
// expected-error @below {{takes 4 positions from -1 of an axis of 8}}
%r = tile.view %t[%i] : !tile.shared<8xf32> -> !tile.shared<4xf32>

// -----

%t = builtin.unrealized_conversion_cast to !tile.shared<8xf32>
%i = arith.constant 0 : i32
// expected-error @below {{needs the shape and element type of 'tensor<4xf32>', but got '!tile.shared<4xi32>'}}
%r = tile.view %t[%i] : !tile.shared<8xf32> -> !tile.shared<4xi32>
