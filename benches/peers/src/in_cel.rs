//! CEL has no bindings, so a rule is a list of `name = expression`, compiled once and run in order. A variable
//! resolver lends the values, which spares building a map for each call.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::{Context as _, anyhow};
use cel::common::types::{CelBool, CelDouble, CelInt};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Program, Value};
use rustc_hash::FxBuildHasher;

use crate::case::{INPUTS, Output};

const MAX_VARIABLES: usize = 64;

pub struct Cel {
    root: Context<'static, 'static>,
    /// The inputs come first, and then each step's result.
    places: HashMap<&'static str, usize, FxBuildHasher>,
    steps: Vec<Program>,
    /// How many steps give an output. They are the last ones, and their names start with `new_`.
    outputs: usize,
}

enum Scalar {
    Bool(CelBool),
    Int(CelInt),
    Double(CelDouble),
}

struct Variables<'a> {
    places: &'a HashMap<&'static str, usize, FxBuildHasher>,
    inputs: [CelInt; INPUTS.len()],
    results: [OnceLock<Scalar>; MAX_VARIABLES],
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let place = *self.places.get(name)?;
        let value: &dyn Val = match place.checked_sub(INPUTS.len()) {
            None => &self.inputs[place],
            Some(step) => match self.results[step].get()? {
                Scalar::Bool(value) => value,
                Scalar::Int(value) => value,
                Scalar::Double(value) => value,
            },
        };
        Some(CowVal::Borrowed(value))
    }
}

impl Cel {
    pub fn new(source: &'static str) -> anyhow::Result<Self> {
        let (names, expressions): (Vec<_>, Vec<_>) =
            source.lines().filter_map(|line| line.split_once(" = ")).unzip();
        let compile = |expression| Program::compile(expression).map_err(|errors| anyhow!("{errors}"));
        Ok(Self {
            root: Context::default(),
            outputs: names.iter().filter(|name| name.starts_with("new_")).count(),
            places: INPUTS.into_iter().chain(names).zip(0..).collect(),
            steps: expressions.into_iter().map(compile).collect::<anyhow::Result<_>>()?,
        })
    }

    pub fn decide(&self, input: &[i64]) -> Output {
        let variables = Variables {
            places: &self.places,
            inputs: std::array::from_fn(|index| input.get(index).copied().unwrap_or(0).into()),
            results: [const { OnceLock::new() }; MAX_VARIABLES],
        };
        let mut scope = self.root.new_inner_scope();
        let mut output = [0; 10];
        scope.set_variable_resolver(&variables);
        for (number, (step, result)) in self.steps.iter().zip(&variables.results).enumerate() {
            let scalar = match step.execute(&scope).map_err(|error| anyhow!("step {number}: {error}"))? {
                Value::Bool(value) => Some(Scalar::Bool(value.into())),
                Value::Float(value) => Some(Scalar::Double(value.into())),
                Value::Int(value) => {
                    if let Some(index) = (number + self.outputs).checked_sub(self.steps.len()) {
                        output[index] = value;
                    }
                    Some(Scalar::Int(value.into()))
                }
                _ => None,
            };
            let _ = result.set(scalar.context("a step must give a scalar")?);
        }
        Ok(output)
    }
}
