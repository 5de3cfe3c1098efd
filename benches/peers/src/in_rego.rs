//! The policy compiled for Regorus's virtual machine, which is kept between calls. No JSON is parsed.

use regorus::languages::rego::compiler::Compiler;
use regorus::rvm::RegoVM;
use regorus::{Engine, Value};

use crate::case::{INPUTS, Output};

const ENTRY: &str = "data.rule.answer";

pub struct Rego {
    machine: RegoVM,
    keys: [Value; INPUTS.len()],
    input: Value,
}

impl Rego {
    pub fn new(source: &str) -> anyhow::Result<Self> {
        let mut engine = Engine::new();
        let mut machine = RegoVM::new();
        engine.add_policy("rule.rego".into(), source.into())?;
        machine.load_program(Compiler::compile_from_policy(
            &engine.compile_with_entrypoint(&ENTRY.into())?,
            &[ENTRY],
        )?);
        Ok(Self { machine, keys: INPUTS.map(Value::from), input: Value::new_object() })
    }

    pub fn decide(&mut self, input: &[i64]) -> Output {
        // Once the machine has let go of it, the last input is changed in place.
        self.machine.set_input(Value::Null);
        let fields = self.input.as_object_mut()?;
        for (key, &value) in self.keys.iter().zip(input) {
            fields.insert(key.clone(), value.into());
        }
        self.machine.set_input(self.input.clone());
        let answer = self.machine.execute()?;
        let mut output = [0; 10];
        for (value, output) in answer.as_array()?.iter().zip(&mut output) {
            *output = value.as_i64()?;
        }
        Ok(output)
    }
}
