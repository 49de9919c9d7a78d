// RUN: tile-opt --split-input-file --verify-diagnostics --lower-to-nvvm %s

// expected-error @below {{but is sm_70}}
tile.kernel "k" [] attributes {target = "sm_70"} {^bb0:}

// -----

tile.kernel "first" [] attributes {target = "sm_80"} {^bb0:}
// expected-error @below {{this kernel is for "sm_90a", but its module is for "sm_80"}}
tile.kernel "second" [] {^bb0:}
