#pragma once

#include <stdexcept>

namespace moejit {

/// What every moejit function throws. Thrown as such, it reports a failure of the GPU, driver or disk.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// An argument, option or file that cannot be used. Nothing was launched.
class ArgumentError : public Error {
public:
  using Error::Error;
};

/// A template that breaks a rule of the language or the target. The message starts with file and line.
class TemplateError : public Error {
public:
  using Error::Error;
};

} // namespace moejit
