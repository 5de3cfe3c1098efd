//! Compiles the Rust snippets of the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/writing-a-policy.md")]
struct WritingAPolicy;

#[test]
fn every_page_with_a_rust_snippet_is_compiled() {
    let this_file = include_str!("docs.rs");
    let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");

    for entry in std::fs::read_dir(docs).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.ends_with(".md") && std::fs::read_to_string(&path).unwrap().contains("```rust") {
            assert!(this_file.contains(&format!("../docs/{name}")), "include {name} in examples/docs.rs");
        }
    }
}
