// RUN: tile-opt --split-input-file --verify-diagnostics %s

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %w = tile.window %x[%n] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  %t = tile.load %w : (!tile.window<8xf32>) -> tensor<8xf32>
  %mask = arith.cmpf oeq, %t, %t : tensor<8xf32>
  // expected-error @below {{in bulk takes no mask}}
  tile.store %w, %t if %mask {bulk} : (!tile.window<8xf32>, tensor<8xf32>, tensor<8xi1>) -> ()
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  // expected-error @below {{with multicast needs a cluster of several blocks}}
  %ring = tile.ring 2 {multicast}
}

// -----

tile.kernel "k" ["x", "c", "n"] attributes {cluster = 2 : i64} {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %ring = tile.ring 2 {multicast}
  %rank = tile.cluster_rank
  %w = tile.window %x[%n] spans [8] : (!tile.global<8xf32>, i32) -> !tile.window<8xf32>
  scf.for %i = %rank to %n step %n : i32 {
    // expected-error @below {{must run in all blocks of a cluster alike}}
    %t = tile.fetch %ring[%w] : (!tile.window<8xf32>) -> !tile.shared<8xf32>
  }
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %counter = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-error @below {{can serve one loop of a kernel}}
  %step = tile.tickets %counter : !tile.window<i32>
  scf.for %i = %n to %n step %step : i32 {
  }
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %counter = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-error @below {{can serve one loop of a kernel}}
  %step = tile.tickets %counter : !tile.window<i32>
  scf.for %i = %n to %n step %step : i32 {
  } {tile.persistent}
  scf.for %i = %n to %n step %step : i32 {
  } {tile.persistent}
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %counter = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  // expected-error @below {{can serve one loop of a kernel}}
  %step = tile.tickets %counter : !tile.window<i32>
  %twice = arith.addi %step, %step : i32
}

// -----

tile.kernel "k" ["x", "c", "n"] attributes {cluster = 2 : i64} {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %counter = tile.window %c[%n] spans [0] : (!tile.global<8xi32>, i32) -> !tile.window<i32>
  %rank = tile.cluster_rank
  // expected-error @below {{needs one counter and the same number of items in every block}}
  %step = tile.tickets %counter : !tile.window<i32>
  scf.for %i = %n to %rank step %step : i32 {
  } {tile.persistent}
}

// -----

tile.kernel "k" ["x", "c", "n"] {
^bb0(%x: !tile.global<8xf32>, %c: !tile.global<8xi32>, %n: i32):
  %counter = tile.window %c[%n] spans [2] : (!tile.global<8xi32>, i32) -> !tile.window<2xi32>
  // expected-error @below {{2xi32}}
  %step = tile.tickets %counter : !tile.window<2xi32>
}
