#include "runtime/variants/tiling.h"

namespace moejit::runtime {

Tiling::Tiling(const KernelConfig &kernel) {
  static const std::map<std::string_view, Kind> kKinds{{"gate_up", GateUp},
                                                       {"down", Down},
                                                       {"fused", Fused},
                                                       {"gate_up_vector", GateUpVector},
                                                       {"down_vector", DownVector}};
  kind = kKinds.at(kernel.name);
  for (const auto &[name, value] : kernel.tunables)
    (*this)[name] = numberOf(value);
}

double &Tiling::operator[](std::string_view tunable) {
  static const std::map<std::string_view, double Tiling::*> kMembers{{"SORTED", &Tiling::sorted},
                                                                     {"BLOCK_M", &Tiling::blockM},
                                                                     {"H_GROUP", &Tiling::intermediateGroup},
                                                                     {"BLOCK_N", &Tiling::blockN},
                                                                     {"BLOCK_K", &Tiling::blockK},
                                                                     {"DOWN_N", &Tiling::downN},
                                                                     {"CHUNKS", &Tiling::chunks},
                                                                     {"GROUP_M", &Tiling::groupM},
                                                                     {"SWAP", &Tiling::swap},
                                                                     {"WARPGROUPS", &Tiling::warpgroups},
                                                                     {"TEAMS", &Tiling::teams},
                                                                     {"BLOCKS_PER_SM", &Tiling::blocksPerSm},
                                                                     {"STAGES", &Tiling::stages},
                                                                     {"RINGS", &Tiling::rings},
                                                                     {"OVERLAP", &Tiling::overlap},
                                                                     {"QUANTIZES", &Tiling::quantizes},
                                                                     {"STREAM", &Tiling::stream},
                                                                     {"RUN", &Tiling::run},
                                                                     {"CHOICES", &Tiling::choices}};
  return this->*kMembers.at(tunable);
}

double numberOf(const Constant &value) { return static_cast<double>(integerOf(value)); }

} // namespace moejit::runtime
