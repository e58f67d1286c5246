//! A program of its own, since handlers register for a whole program.

include!(concat!(env!("OUT_DIR"), "/testing.rs"));
