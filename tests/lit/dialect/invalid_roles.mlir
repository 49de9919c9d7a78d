// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// What specialisation must not make.

tile.kernel "k" [] attributes {warpgroups = 2} {
  // expected-error @below {{is the consumer, so it needs the 256 threads of a team, but has 128}}
  tile.role 128 threads from 0 {^bb0:}
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  // expected-error @below {{needs whole warps, a power of two of them, but has 96 threads from 128}}
  tile.role 96 threads from 128 {^bb0:}
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  // expected-error @below {{needs whole warps, a power of two of them, but has 32 threads from 144}}
  tile.role 32 threads from 144 {^bb0:}
}

// -----

tile.kernel "k" [] attributes {teams = 2} {
  tile.role 128 threads from 0 {^bb0:}
  // expected-error @below {{is a producer, so it must lie within threads 256 to 383, but has 32 from 128}}
  tile.role 32 threads from 128 {^bb0:}
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  // expected-error @below {{is a producer, so it must lie within threads 128 to 255, but has 64 from 224}}
  tile.role 64 threads from 224 {^bb0:}
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  tile.role 64 threads from 128 {^bb0:}
  // expected-error @below {{must start after the previous role, from thread 192 on}}
  tile.role 32 threads from 160 {^bb0:}
}

// -----

tile.kernel "k" [] {
  // expected-error @below {{must be the consumer if it is the kernel's first role, and else a producer}}
  tile.role 32 threads from 128 {^bb0:}
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  // expected-error @below {{must be the consumer if it is the kernel's first role, and else a producer}}
  tile.role 128 threads from 0 {^bb0:}
}

// -----

tile.kernel "k" [] {
  // expected-error @below {{stands outside the kernel's roles, where no thread would run it}}
  %id = tile.program_id
  tile.role 128 threads from 0 {^bb0:}
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    %w = tile.window %x[%n] spans [64] : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    // expected-error @below {{must be split into a fill and an acquire in a kernel that has roles}}
    %a = tile.fetch %ring[%w] : (!tile.window<64xf32>) -> !tile.shared<64xf32>
  }
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xi32>, %n: i32):
  tile.role 128 threads from 0 {^bb0:}
  tile.role 32 threads from 128 {
    %w = tile.window %x[%n] spans [0] : (!tile.global<?xi32>, i32) -> !tile.window<i32>
    // expected-error @below {{cannot stand in a producer, which runs ahead of the kernel}}
    tile.store %w, %n : (!tile.window<i32>, i32) -> ()
  }
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    %w = tile.window %x[%n] spans [64] : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    // expected-error @below {{failed to verify that it stands in a producer role}}
    tile.fill %ring[%w] : !tile.window<64xf32>
  }
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  %ring = tile.ring 2
  tile.role 128 threads from 0 {^bb0:}
  tile.role 32 threads from 128 {
    %w = tile.window %x[%n] spans [0] : (!tile.global<?xf32>, i32) -> !tile.window<f32>
    // expected-error @below {{needs at least one window, and at least one axis in each}}
    tile.fill %ring[%w] : !tile.window<f32>
  }
}

// -----

tile.kernel "k" [] {
  %ring = tile.ring 2
  // expected-error @below {{failed to verify that it stands in the consumer role}}
  %slot, %a = tile.acquire %ring : !tile.shared<64xf32>
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {^bb0:}
  tile.role 32 threads from 128 {
    // expected-error @below {{failed to verify that it stands in the consumer role}}
    %team = tile.team
  }
}

// -----

tile.kernel "k" [] {
  // expected-error @below {{needs as many fills as acquires, but has 0 and 1}}
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    %slot, %a = tile.acquire %ring : !tile.shared<64xf32>
  }
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    // expected-error @below {{needs the tiles that its slot is filled with}}
    %slot, %a = tile.acquire %ring : !tile.shared<32xf32>
  }
  tile.role 32 threads from 128 {
    %w = tile.window %x[%n] spans [64] : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    // expected-note @below {{this fills the slot}}
    tile.fill %ring[%w] : !tile.window<64xf32>
  }
}

// -----

tile.kernel "k" ["x", "n"] {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    %first, %a = tile.acquire %ring : !tile.shared<64xf32>
    %second, %b = tile.acquire %ring : !tile.shared<64xf32>
  }
  tile.role 32 threads from 128 {
    %w = tile.window %x[%n] spans [64] : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    tile.fill %ring[%w] : !tile.window<64xf32>
  }
  tile.role 32 threads from 160 {
    %w = tile.window %x[%n] spans [64] : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    // expected-error @below {{fills a ring that another producer fills}}
    tile.fill %ring[%w] : !tile.window<64xf32>
  }
}

// -----

tile.kernel "k" [] {
  %ring = tile.ring 2
  tile.role 128 threads from 0 {
    // expected-error @below {{gives a slot that may be released only once}}
    %slot, %a = tile.acquire %ring : !tile.shared<64xf32>
    tile.release %slot
    tile.release %slot
  }
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {
    %t = tile.iota : tensor<64xi32>
    // expected-error @below {{operand #0 must be 2D tensor}}
    %done = tile.drain %t pending 0 : tensor<64xi32>
  }
}

// -----

tile.kernel "k" ["v"] {
^bb0(%v: f32):
  tile.role 128 threads from 0 {
    %t = tile.broadcast %v : f32 -> tensor<64x8xf32>
    // expected-error @below {{attribute 'pending' failed to satisfy constraint}}
    %done = tile.drain %t pending -1 : tensor<64x8xf32>
  }
}

// -----

tile.kernel "k" [] {
  tile.role 128 threads from 0 {
    // expected-error @below {{needs a kernel with several teams}}
    tile.take_turn
    tile.pass_turn
  }
}

// -----

tile.kernel "k" [] attributes {teams = 2} {
  tile.role 128 threads from 0 {
    // expected-error @below {{needs a pass_turn after it in its block, before any other turn}}
    tile.take_turn
    tile.take_turn
    tile.pass_turn
  }
}

// -----

tile.kernel "k" [] attributes {teams = 2} {
  tile.role 128 threads from 0 {
    tile.take_turn
    tile.pass_turn
    // expected-error @below {{needs a take_turn before it in its block, after any other turn}}
    tile.pass_turn
  }
}
