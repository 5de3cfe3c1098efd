//! Lists the files of `templates`, which `policy new` embeds.
//!
//! `templates/linked` holds symbolic links to the SDK, the built-in policies and the examples, which `cargo package`
//! turns into files. An example is linked file by file, because building it leaves tools and components in its folder.
//! Its `.gitignore` is linked as `.gitignore.in`, because Git refuses a link of that name.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Tools make these folders beside sources. `exclude` in `Cargo.toml` keeps them out of the package too.
const TOOL_FOLDERS: [&str; 4] = [".venv", "__pycache__", "node_modules", "target"];
/// A file of any other kind, such as an editor's backup, is no template.
const TEMPLATE_EXTENSIONS: [&str; 8] = ["in", "js", "json", "md", "py", "rs", "txt", "wit"];

fn main() -> io::Result<()> {
    // Cargo follows the links in the folder.
    println!("cargo::rerun-if-changed=templates");

    let mut list = String::new();
    for path in templates_under(Path::new("templates"))? {
        let text = format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/", {path:?}))"#);
        list += &format!("Template {{ path: {path:?}, text: {text} }},\n");
    }

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("templates.rs"), format!("&[\n{list}]\n"))
}

/// Returns the sorted paths of the templates in a folder, relative to it. Links are followed.
pub(crate) fn templates_under(folder: &Path) -> io::Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        let has_template_extension =
            path.extension().is_some_and(|found| TEMPLATE_EXTENSIONS.iter().any(|known| found == *known));

        if path.is_dir() && !TOOL_FOLDERS.contains(&name.as_str()) {
            paths.extend(templates_under(&path)?.iter().map(|inner| format!("{name}/{inner}")));
        } else if path.is_file() && has_template_extension {
            paths.push(name);
        }
    }

    paths.sort();
    Ok(paths)
}
