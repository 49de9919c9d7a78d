// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// Malformed types and layouts.

// expected-error @below {{expected '['}}
%t = builtin.unrealized_conversion_cast to tensor<8xf32, #tile.layout<8:1>>

// -----

// expected-error @below {{expected integer value}}
%t = builtin.unrealized_conversion_cast to tensor<8xf32, #tile.layout<[8:]>>

// -----

// expected-error @below {{expected integer value}}
%t = builtin.unrealized_conversion_cast to tensor<8xf32, #tile.layout<[warp]>>

// -----

// expected-error @below {{expected 'x' in dimension list}}
%t = builtin.unrealized_conversion_cast to !tile.shared<8>
