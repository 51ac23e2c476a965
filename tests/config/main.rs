//! Configuration: layers, variables, typed sections, durations and error messages.

mod durations;
mod errors;
mod figment;
mod flattened;
mod folder;
mod layers;
mod sections;
mod variables;
