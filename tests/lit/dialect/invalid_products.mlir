// RUN: tile-opt --split-input-file --verify-diagnostics %s
//
// Products with scales, and accumulators. A cast of nothing stands for any value of its type.

%a, %s = builtin.unrealized_conversion_cast to tensor<128x64xf8E4M3FN>, tensor<128x2xi8>
// expected-error @below {{needs scales for both operands, or for neither}}
%c = tile.dot %a, %a scaled by %s : (tensor<128x64xf8E4M3FN>, tensor<128x64xf8E4M3FN>, tensor<128x2xi8>) -> tensor<128x128xf32>

// -----

%a, %s = builtin.unrealized_conversion_cast to tensor<128x64xbf16>, tensor<128x2xi8>
// expected-error @below {{needs 8 or 4 bits with scales of i8, or 4 bits with scales of e4m3}}
%c = tile.dot %a, %a scaled by %s and %s : (tensor<128x64xbf16>, tensor<128x64xbf16>, tensor<128x2xi8>, tensor<128x2xi8>) -> tensor<128x128xf32>

// -----

// 64 bytes of E2M1 are four groups.
%a, %s = builtin.unrealized_conversion_cast to tensor<128x64xi8>, tensor<128x2xi8>
// expected-error @below {{'tensor<128x4xi8>', but got 'tensor<128x2xi8>'}}
%c = tile.dot %a, %a scaled by %s and %s : (tensor<128x64xi8>, tensor<128x64xi8>, tensor<128x2xi8>, tensor<128x2xi8>) -> tensor<128x128xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<128x64xbf16>
// expected-error @below {{needs an accumulator as both its addend and its result, or as neither}}
%c = tile.dot %a, %a : (tensor<128x64xbf16>, tensor<128x64xbf16>) -> !tile.accumulator<128x128xf32>

// -----

%t = builtin.unrealized_conversion_cast to tensor<128x8xf32>
// expected-error @below {{can start from a tile only in a team's own columns}}
%c = tile.reserve %t : (tensor<128x8xf32>) -> !tile.accumulator<128x8xf32>

// -----

%c = builtin.unrealized_conversion_cast to !tile.accumulator<128x8xf32>
// expected-error @below {{but got 'tensor<128x16xf32>'}}
%t = tile.collect %c : (!tile.accumulator<128x8xf32>) -> tensor<128x16xf32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.shared<64x32xi8>
// expected-error @below {{can transpose only an operand of 16 bits in shared memory}}
%d = tile.dot %a, %a {transposed_rhs} : (!tile.shared<64x32xi8>, !tile.shared<64x32xi8>) -> tensor<64x32xi32>
