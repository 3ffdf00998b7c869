//! The front end for people and scripts: `cellkeep run`, and the operators' commands.

pub mod operator;
pub mod run;
