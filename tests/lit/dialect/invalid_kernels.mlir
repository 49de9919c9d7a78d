// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// The rules that span a kernel.

// expected-error @below {{has 1 arguments but 2 names}}
tile.kernel "k" ["a", "b"] {
^bb0(%a: i32):
}

// -----

// expected-error @below {{takes only tensors, i32 and f32, but takes 'i64'}}
tile.kernel "k" ["n"] {
^bb0(%n: i64):
}

// -----

// expected-error @below {{needs warpgroups among 1, 2, 4, but got 3}}
tile.kernel "k" [] attributes {warpgroups = 3} {
^bb0:
}

// -----

// expected-error @below {{needs teams among 1, 2, 3, but got 4}}
tile.kernel "k" [] attributes {teams = 4} {
^bb0:
}

// -----

// expected-error @below {{needs blocks_per_sm among 1, 2, 3, 4, 6, 8, 12, 16, but got 5}}
tile.kernel "k" [] attributes {blocks_per_sm = 5} {
^bb0:
}

// -----

// expected-error @below {{needs cluster among 1, 2, 4, 8, but got 16}}
tile.kernel "k" [] attributes {cluster = 16} {
^bb0:
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<8xf32>, %n: i32):
  // expected-error @below {{can carry only scalars and tiles in registers, but carries '!tile.global<8xf32>'}}
  %r = scf.for %i = %n to %n step %n iter_args(%y = %x) -> !tile.global<8xf32> : i32 {
    scf.yield %y : !tile.global<8xf32>
  }
}

// -----

tile.kernel "k" [] {
  %true = arith.constant true
  %ring = tile.ring 2
  // expected-error @below {{can carry only scalars and tiles in registers, but carries '!tile.ring'}}
  %r = scf.if %true -> !tile.ring {
    scf.yield %ring : !tile.ring
  } else {
    scf.yield %ring : !tile.ring
  }
}

// -----

tile.kernel "k" ["n"] {
^bb0(%n: i32):
  scf.for %i = %n to %n step %n : i32 {
    // expected-error @below {{must stand outside every loop and branch}}
    %ring = tile.ring 2
  }
}

// -----

// expected-error @below {{expects parent op 'tile.kernel'}}
tile.role 128 threads from 0 {
^bb0:
}

// -----

tile.kernel "k" ["x"] {
^bb0(%x: !tile.global<8xf32>):
  %ring = tile.ring 2
  %a = arith.constant dense<1.0> : tensor<1x16xf16>
  // expected-note @below {{it depends on this}}
  %d = tile.dot %a, %a : (tensor<1x16xf16>, tensor<1x16xf16>) -> tensor<1x1xf32>
  %row = tile.reshape %d : tensor<1x1xf32> -> tensor<1xf32>
  %sum = tile.reduce add %row axis 0 : tensor<1xf32> -> f32
  %i = arith.fptosi %sum : f32 to i32
  %w = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  // expected-error @below {{runs ahead of the kernel, so it cannot depend on a dot}}
  %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
}

// -----

tile.kernel "k" ["x"] {
^bb0(%x: !tile.global<8xf32>):
  %ring = tile.ring 2
  %a = tile.iota : tensor<8xi32>
  %s = tile.stage %a : tensor<8xi32> -> !tile.shared<8xi32>
  // expected-note @below {{it depends on this}}
  %b = tile.read %s : !tile.shared<8xi32> -> tensor<8xi32>
  %i = tile.reduce max %b axis 0 : tensor<8xi32> -> i32
  %w = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  // expected-error @below {{runs ahead of the kernel, so it cannot depend on a tile in shared memory}}
  %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
}

// -----

tile.kernel "k" ["x"] {
^bb0(%x: !tile.global<8xf32>):
  %ring = tile.ring 2
  %a = arith.constant dense<1.0> : tensor<8xf32>
  // expected-note @below {{it depends on this}}
  %all = tile.cluster_sum %a : tensor<8xf32>
  %sum = tile.reduce add %all axis 0 : tensor<8xf32> -> f32
  %i = arith.fptosi %sum : f32 to i32
  %w = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  // expected-error @below {{runs ahead of the kernel, so it cannot depend on a value from other blocks}}
  %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %ring = tile.ring 2
  %count = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-note @below {{it depends on this}}
  %i = tile.atomic add %count, %n : !tile.window<i32>
  %w = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  // expected-error @below {{runs ahead of the kernel, so it cannot depend on a value from other blocks}}
  %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %ring = tile.ring 2
  // expected-note @below {{it depends on this}}
  %count = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  tile.store %count, %n : (!tile.window<i32>, i32) -> ()
  %i = tile.load %count : (!tile.window<i32>) -> i32
  %w = tile.window %x[%i] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  // expected-error @below {{runs ahead of the kernel, so it cannot depend on a tensor that this kernel writes}}
  %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %ready = tile.await %x : (!tile.global<8xf32>) -> !tile.global<8xf32>
  %count = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-error @below {{writes a tensor that was not awaited, which the previous launch may still use}}
  tile.store %count, %n : (!tile.window<i32>, i32) -> ()
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %ready = tile.await %x : (!tile.global<8xf32>) -> !tile.global<8xf32>
  %count = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-error @below {{writes a tensor that was not awaited, which the previous launch may still use}}
  %old = tile.atomic add %count, %n : !tile.window<i32>
}
