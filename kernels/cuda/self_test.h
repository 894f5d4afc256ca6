// Compares every kernel of one precision with another back end, on the GPU that is about to be
// used.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/conv/variants.h"
#include "kernels/cuda/trial.h"

namespace simclr::cuda {

struct Check {
  std::string name;
  std::function<void(Trial&)> run;
};

// The batches grow with the GPU, so that it is full and its plans pick the tiles of large layers.
// Hopper runs the other GPUs' kernels too, on small layers, so it gets their checks and its own.
std::vector<Check> self_test_checks(const Target& target);
// Parts of that list.
std::vector<Check> loss_checks(int multiprocessors);
std::vector<Check> convolution_checks(int multiprocessors);
std::vector<Check> hopper_convolution_checks(int multiprocessors);
std::vector<Check> token_checks(int multiprocessors);
Check hopper_linear_check(int multiprocessors);
std::vector<Check> augmentation_checks(int multiprocessors);
std::vector<Check> attention_checks(int multiprocessors);

// The checks above run the default variants. These run `variant` on each of their convolutions that
// it supports.
std::vector<Check> variant_checks(const ConvVariant& variant, const Target& target);
// Runs a linear pass with every epilogue, on whichever variant is chosen.
void try_linear(Trial& trial, const ConvProblem& problem);

// Throws std::runtime_error, with the first wrong value and the `cure`.
void run_check(const Check& check, Backend& tested, Backend& trusted,
               const std::string& cure = "try another --precision, or --device cpu");

}  // namespace simclr::cuda
