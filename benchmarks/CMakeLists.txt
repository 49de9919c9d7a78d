add_executable(fit-cost-model fit_cost_model.cpp)
target_link_libraries(fit-cost-model PRIVATE moejit_tuner)

add_executable(record-timings record_timings.cpp ../tuner/cli/shape_options.cpp)
target_link_libraries(record-timings PRIVATE moejit_tuner CLI11::CLI11)
