//! The aggregate that stands in for `train_gbdt` under a `TrainExec`. Its result has the same type, but holds tickets.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};

use super::ledger::{Ledger, Ticket};
use super::{SIGNATURE, state_fields};

#[derive(Debug)]
pub(super) struct Collect(pub Arc<Ledger>);

impl PartialEq for Collect {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Collect {}

impl Hash for Collect {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl AggregateUDFImpl for Collect {
    fn name(&self) -> &str {
        self.0.call.function.sql_name()
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.call.function.result_type())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(state_fields(&args))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Ungrouped { ledger: Arc::clone(&self.0), tickets: Vec::new() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Grouped { ledger: Arc::clone(&self.0), tickets: Vec::new(), bytes: 0 }))
    }
}

#[derive(Debug)]
struct Ungrouped {
    ledger: Arc<Ledger>,
    tickets: Vec<u8>,
}

impl Accumulator for Ungrouped {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.tickets.extend(bytemuck::bytes_of(&self.ledger.file_whole(values)?));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(self.tickets.clone()))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.tickets.extend(states[0].as_binary::<i64>().iter().flatten().flatten());
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.ledger.call.function.disguise([self.tickets.clone()].into_iter())?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.tickets.capacity()
    }
}

struct Grouped {
    ledger: Arc<Ledger>,
    tickets: Vec<Vec<u8>>,
    bytes: usize,
}

impl Grouped {
    /// A ticket for each row that passes the filter.
    fn file(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<Option<Ticket>>> {
        let batch = self.ledger.file_shared(values)?;
        let passes = |row: usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        Ok((0..values[0].len()).map(|row| passes(row).then_some(Ticket { batch, row: row as u32 })).collect())
    }

    fn append<'a>(&mut self, tickets: impl Iterator<Item = Option<&'a [u8]>>, groups: &[usize], group_count: usize) {
        self.tickets.resize(group_count, Vec::new());
        for (tickets, &group) in tickets.map(Option::unwrap_or_default).zip(groups) {
            self.tickets[group].extend_from_slice(tickets);
            self.bytes += tickets.len();
        }
    }

    fn emit(&mut self, emit_to: EmitTo) -> impl Iterator<Item = Vec<u8>> + use<> {
        let emitted = emit_to.take_needed(&mut self.tickets);
        self.bytes -= emitted.iter().map(Vec::len).sum::<usize>();
        emitted.into_iter()
    }
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let tickets = self.file(values, filter)?;
        self.append(tickets.iter().map(|ticket| ticket.as_ref().map(bytemuck::bytes_of)), groups, count);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let tickets = self.file(values, filter)?;
        let states: LargeBinaryArray = tickets.iter().map(|ticket| ticket.as_ref().map(bytemuck::bytes_of)).collect();
        Ok(vec![Arc::new(states)])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.emit(emit_to).map(Some).collect::<LargeBinaryArray>())])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.append(states[0].as_binary::<i64>().iter(), groups, count);
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let tickets = self.emit(emit_to);
        self.ledger.call.function.disguise(tickets)
    }

    fn size(&self) -> usize {
        size_of_val(self.tickets.as_slice()) + self.bytes
    }
}
