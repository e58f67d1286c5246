#![allow(dead_code, unused_variables, reason = "nothing calls an example")]

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
