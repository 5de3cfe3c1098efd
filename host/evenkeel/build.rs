//! Cargo cannot see which files `include_dir!` reads, so this names their folder. Cargo follows the links in it.
//!
//! `templates/linked` holds symbolic links to the SDK, the built-in policies and the examples, which `cargo package`
//! turns into files. An example is linked file by file, because building it leaves tools and components in its folder.
//! Its `.gitignore` is linked as `.gitignore.in`, because Git refuses a link of that name.

fn main() {
    println!("cargo::rerun-if-changed=templates");
}
