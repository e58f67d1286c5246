//! Joins each page's Rust blocks into one module, so that a block can use the earlier ones.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let (out, mut modules) = (PathBuf::from(env::var("OUT_DIR").unwrap()), String::new());
    let pages = fs::read_dir("../../docs")?.map(|entry| entry.unwrap().path()).chain(["../../README.md".into()]);
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let (name, text) = (page.file_stem().unwrap().to_string_lossy().replace('-', "_"), fs::read_to_string(&page)?);
        let code: String = text.split("```rust\n").skip(1).filter_map(|block| block.split("```").next()).collect();
        if name == "testing" {
            fs::write(out.join("testing.rs"), code)?;
        } else {
            modules += &format!("mod {} {{\n{}}}\n", name.to_lowercase(), code.replace("#[test]", ""));
        }
    }
    fs::write(out.join("pages.rs"), modules)
}
