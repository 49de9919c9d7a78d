#pragma once

#include "tuner/report/rates.h"

namespace moejit::tuner {

/// A run's results as one HTML page that needs no other file.
std::string toPage(const runtime::Layer &layer, const runtime::Gpu &gpu, std::span<const Result> results,
                   bool measured);

} // namespace moejit::tuner
