// Kernels whose arguments share memory.
//
// A kernel is compiled for the way in which its arguments overlap. A parameter says so for each pair:
// `x overlaps out` is True if the two are the same view, and False if they share elements in any other way.

#pragma once

#include "compiler/signature.h"
#include "compiler/template.h"

namespace moejit::compiler {

/// Stands between the names of two arguments. No parameter that a template declares has a space in its name.
inline constexpr std::string_view kOverlaps = " overlaps ";

/// The part of a signature that needs no code: the names, types and shapes, and what is written.
Signature declaredSignature(const Template &source, const Parameters &parameters, const Target &target);

/// For each argument, whether what it holds at the launch may matter to the kernel.
std::vector<bool> argumentsRead(const Template &source, const Parameters &parameters, const Target &target);

/// Whether the overlaps leave the programs of a grid independent. If not, only a single program is in order.
/// Throws TemplateError if not even that is.
bool overlapsAllowManyPrograms(const Template &source, const Parameters &parameters, const Target &target);

} // namespace moejit::compiler
