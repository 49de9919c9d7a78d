add_executable(fit-cost-model fit_cost_model.cpp)
target_link_libraries(fit-cost-model PRIVATE moejit_tuner)
