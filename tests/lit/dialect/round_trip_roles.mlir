// RUN: tile-opt %s > %t.mlir
// RUN: tile-opt %t.mlir | FileCheck %s
//
// Every op that the passes add prints in a form that parses again, and so does a layout.

// CHECK: tile.kernel "roles" ["x", "n"] attributes {teams = 2 : i64} {
tile.kernel "roles" ["x", "n"] attributes {teams = 2 : i64} {
^bb0(%x: !tile.global<?xf32>, %n: i32):
  // CHECK: tile.ring 2 {slot_bytes = 1024 : i64}
  %ring = tile.ring 2 {slot_bytes = 1024 : i64}
  // CHECK: tile.role 128 threads from 0 {
  tile.role 128 threads from 0 {
    // CHECK: tile.team
    %team = tile.team
    // CHECK: tile.no_slot
    %none = tile.no_slot
    // CHECK: tile.take_turn
    tile.take_turn
    // CHECK: tile.acquire %{{.+}} {fence} : !tile.shared<64xf32>
    %slot, %a = tile.acquire %ring {fence} : !tile.shared<64xf32>
    // CHECK: tile.pass_turn
    tile.pass_turn
    // CHECK: tile.read %{{.+}} : !tile.shared<64xf32> -> tensor<64xf32>
    %t = tile.read %a : !tile.shared<64xf32> -> tensor<64xf32>
    %sums = tile.reshape %t : tensor<64xf32> -> tensor<8x8xf32>
    // CHECK: tile.drain %{{.+}} pending 1 : tensor<8x8xf32>
    %done = tile.drain %sums pending 1 : tensor<8x8xf32>
    // CHECK: tile.release %{{.+}}
    tile.release %slot
    // CHECK: tile.iota : tensor<64xi32, #tile.layout<[8:4, 2, 4:32]>>
    %rows = tile.iota : tensor<64xi32, #tile.layout<[8:4, 2, 4:32]>>
  }
  // CHECK: tile.role 32 threads from 256 {
  tile.role 32 threads from 256 {
    // CHECK: tile.window %{{.+}}[%{{.+}}] spans [64] {tile.copy = "tma"} : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    %w = tile.window %x[%n] spans [64] {tile.copy = "tma"} : (!tile.global<?xf32>, i32) -> !tile.window<64xf32>
    // CHECK: tile.fill %{{.+}}[%{{.+}}] : !tile.window<64xf32>
    tile.fill %ring[%w] : !tile.window<64xf32>
  }
}
