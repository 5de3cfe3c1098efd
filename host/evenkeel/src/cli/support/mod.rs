//! What several commands need: the admin client, the data directory, files and output.

pub(crate) mod client;
pub(crate) mod data_dir;
pub(crate) mod http;
pub(crate) mod output;
pub(crate) mod remedies;
pub(crate) mod text_file;
