// RUN: tile-opt --lower-to-nvvm --verify-diagnostics %s

tile.kernel "k" ["out", "i", "angle"] {
^bb0(%out: !tile.global<8xf32>, %i: i32, %angle: f32):
  // expected-error @below {{'math.sin' op has no lowering}}
  %sine = math.sin %angle : f32
  %w = tile.window %out[%i] spans [0] : (!tile.global<8xf32>, i32) -> !tile.window<f32>
  tile.store %w, %sine : (!tile.window<f32>, f32) -> ()
}
