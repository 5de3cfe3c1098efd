//! One warm plug-in, with no fuel and no timeout.

use extism::{Plugin, PluginBuilder, UserData, ValType};

use crate::case::Output;

pub struct Extism {
    plugin: Plugin,
    input: Vec<u8>,
}

impl Extism {
    pub fn new(module: &[u8]) -> anyhow::Result<Self> {
        let mut builder = PluginBuilder::new(module).with_cache_disabled();
        // The SDK links these. The plug-in is given the details with its input, and never calls them.
        for name in ["current-details", "current-names"] {
            builder = builder.with_function_in_namespace(
                "evenkeel:policy/host@1.0.0",
                name,
                [ValType::I32],
                [],
                UserData::new(()),
                move |_, _, _, _| anyhow::bail!("the plug-in called `{name}`"),
            );
        }
        Ok(Self { plugin: builder.build()?, input: Vec::new() })
    }

    pub fn decide(&mut self, input: &[i64]) -> Output {
        self.input.clear();
        self.input.extend(input.iter().flat_map(|word| word.to_le_bytes()));
        let output: &[u8] = self.plugin.call("decide", &self.input[..])?;
        Ok(std::array::from_fn(|index| i64::from_le_bytes(output.as_chunks().0[index])))
    }
}
