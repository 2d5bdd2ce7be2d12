//! The few ONNX messages that a model needs, with the field numbers of `onnx.proto`.

use foldhash::HashSet;
use prost::encoding;

use crate::export::names::claim;

const IR_VERSION: i64 = 9;
const STANDARD: (&str, i64) = ("", 18);
/// Version 4 is the first whose `LabelEncoder` takes doubles, and the last with `TreeEnsembleRegressor`.
const ML: (&str, i64) = ("ai.onnx.ml", 4);

#[derive(Clone, Copy)]
pub(super) enum Element {
    Single = 1,
    Int64 = 7,
    Text = 8,
    Double = 11,
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(self, field: u32, value: i64) -> Self {
        self.integers(field, &[value])
    }

    fn integers(mut self, field: u32, values: &[i64]) -> Self {
        encoding::int64::encode_repeated(field, values, &mut self.0);
        self
    }

    fn bytes(mut self, field: u32, value: Vec<u8>) -> Self {
        encoding::bytes::encode(field, &value, &mut self.0);
        self
    }

    fn text(self, field: u32, value: &str) -> Self {
        self.bytes(field, value.into())
    }

    fn texts(self, field: u32, values: &[impl AsRef<str>]) -> Self {
        values.iter().fold(self, |message, value| message.text(field, value.as_ref()))
    }

    fn nested(self, field: u32, value: Self) -> Self {
        self.bytes(field, value.0)
    }

    fn each(self, field: u32, values: impl IntoIterator<Item = Self>) -> Self {
        values.into_iter().fold(self, |message, value| message.nested(field, value))
    }
}

/// A tensor of one dimension.
pub(super) struct Tensor(Message);

impl Tensor {
    fn header(length: usize, element: Element) -> Message {
        Message::default().integer(1, length as i64).integer(2, element as i64)
    }

    pub fn doubles(values: &[f64]) -> Self {
        Self(
            Self::header(values.len(), Element::Double)
                .bytes(9, values.iter().flat_map(|it| it.to_le_bytes()).collect()),
        )
    }

    pub fn integers(values: &[i64]) -> Self {
        Self(
            Self::header(values.len(), Element::Int64)
                .bytes(9, values.iter().flat_map(|it| it.to_le_bytes()).collect()),
        )
    }

    pub fn texts(values: &[String]) -> Self {
        Self(Self::header(values.len(), Element::Text).texts(6, values))
    }
}

pub(super) struct Attribute(Message);

impl Attribute {
    fn header(name: &str, kind: i64) -> Message {
        Message::default().text(1, name).integer(20, kind)
    }

    pub fn integer(name: &str, value: i64) -> Self {
        Self(Self::header(name, 2).integer(3, value))
    }

    pub fn tensor(name: &str, value: Tensor) -> Self {
        Self(Self::header(name, 4).nested(5, value.0))
    }

    pub fn integers(name: &str, values: &[i64]) -> Self {
        Self(Self::header(name, 7).integers(8, values))
    }

    pub fn texts(name: &str, values: &[impl AsRef<str>]) -> Self {
        Self(Self::header(name, 8).texts(9, values))
    }
}

/// Each method that adds a value returns its name, which yields to any name given before.
pub(super) struct Graph {
    names: HashSet<String>,
    nodes: Vec<Message>,
    constants: Vec<Message>,
    inputs: Vec<Message>,
    outputs: Vec<Message>,
}

impl Graph {
    pub fn new() -> Self {
        // The empty name stands for an absent input.
        let names = HashSet::from_iter([String::new()]);
        Self { names, nodes: Vec::new(), constants: Vec::new(), inputs: Vec::new(), outputs: Vec::new() }
    }

    /// A value for each row, or `width` of them.
    pub fn input(&mut self, name: &str, element: Element, width: Option<usize>) -> String {
        let name = claim(name.into(), &mut self.names);
        self.inputs.push(value_info(&name, element, width));
        name
    }

    pub fn output(&mut self, name: &str, value: &str, element: Element, width: Option<usize>) {
        let name = claim(name.into(), &mut self.names);
        self.nodes.push(Message::default().text(1, value).text(2, &name).text(4, "Identity"));
        self.outputs.push(value_info(&name, element, width));
    }

    pub fn constant(&mut self, tensor: Tensor) -> String {
        let name = claim(format!("constant_{}", self.constants.len()), &mut self.names);
        self.constants.push(tensor.0.text(8, &name));
        name
    }

    pub fn apply(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        self.node(STANDARD.0, operator, inputs, attributes)
    }

    pub fn with_number(&mut self, operator: &str, input: &str, number: f64) -> String {
        let number = self.constant(Tensor::doubles(&[number]));
        self.apply(operator, &[input, &number], Vec::new())
    }

    pub fn apply_ml(&mut self, operator: &str, input: &str, attributes: Vec<Attribute>) -> String {
        self.node(ML.0, operator, &[input], attributes)
    }

    fn node(&mut self, domain: &str, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = claim(format!("{operator}_{}", self.nodes.len()), &mut self.names);
        let node = Message::default().texts(1, inputs).text(2, &name).text(4, operator);
        self.nodes.push(node.each(5, attributes.into_iter().map(|it| it.0)).text(7, domain));
        name
    }

    pub fn into_model(self) -> Vec<u8> {
        let graph = Message::default().each(1, self.nodes).text(2, "gbdt").each(5, self.constants);
        let operator_sets =
            [STANDARD, ML].map(|(domain, version)| Message::default().text(1, domain).integer(2, version));
        let model = Message::default().integer(1, IR_VERSION).text(2, env!("CARGO_PKG_NAME"));
        model.nested(7, graph.each(11, self.inputs).each(12, self.outputs)).each(8, operator_sets).0
    }
}

fn value_info(name: &str, element: Element, width: Option<usize>) -> Message {
    let rows = Message::default().text(2, "rows");
    let shape = Message::default().nested(1, rows).each(1, width.map(|it| Message::default().integer(1, it as i64)));
    let tensor_type = Message::default().integer(1, element as i64).nested(2, shape);
    Message::default().text(1, name).nested(2, Message::default().nested(1, tensor_type))
}
