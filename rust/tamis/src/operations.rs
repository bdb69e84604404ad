//! The calls here are sound for one reason. The library checks every shape and type, each array is a live
//! matrix of this context, and an output is borrowed mutably, so it overlaps no other array.

use std::mem::size_of;
use std::ptr::{eq, null};

use crate::{sys, Context, Element, Error, Matrix, Result, Type};

/// One row's settings for [`Context::sample`]. Its `Default` draws from the logits as they are.
pub type Sampling = sys::tamis_sampling;

/// The order of a sort or a top-k. Equal keys keep their order, and NaN is the largest key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The smallest first.
    Ascending,
    /// The largest first.
    Descending,
}

impl Context {
    fn array(&self, matrix: &Matrix) -> Result<*const sys::tamis_array> {
        if !eq(matrix.context, self) {
            return Err(Error::invalid("a matrix belongs to another context"));
        }
        Ok(matrix.as_raw())
    }

    fn optional(&self, matrix: Option<&Matrix>) -> Result<*const sys::tamis_array> {
        matrix.map_or(Ok(null()), |matrix| self.array(matrix))
    }

    /// Floats as the bytes of a weight type, for [`Matrix::from_bytes`]. Only a context on the CPU can do it.
    pub fn quantize(&self, kind: Type, rows: usize, columns: usize, values: &[f32]) -> Result<Vec<u8>> {
        let input = Matrix::from_slice(self, rows, columns, values)?;
        let (array, bytes) = kind.describe(rows, columns)?;
        let blocks = Matrix::zeros::<u8>(self, 1, bytes)?;
        let weights = sys::tamis_array { data: blocks.as_raw().data, ..array };
        self.check(unsafe { sys::tamis_quantize(self.as_raw(), null(), input.as_raw(), &weights, null()) })?;
        blocks.to_vec()
    }

    /// Writes weights as F32, F16 or BF16: all of them, or those whose ids are in the 1 x n `rows`. An id that
    /// names no row gives zeros.
    pub fn dequantize(&self, weights: &Matrix, rows: Option<&Matrix>, output: &mut Matrix) -> Result<()> {
        let (weights, output) = (self.array(weights)?, self.array(output)?);
        let options = sys::tamis_dequantize_options { rows: self.optional(rows)?, ..Default::default() };
        self.check(unsafe { sys::tamis_dequantize(self.as_raw(), null(), weights, output, &options) })
    }

    /// A linear layer: `weights` is rows x columns, `input` tokens x columns, `bias` 1 x rows, and `output`
    /// tokens x rows. The last three are each F32, F16 or BF16.
    pub fn matmul(
        &self,
        weights: &Matrix,
        input: &Matrix,
        bias: Option<&Matrix>,
        output: &mut Matrix,
    ) -> Result<()> {
        let (weights, input, output) = (self.array(weights)?, self.array(input)?, self.array(output)?);
        let options = sys::tamis_matmul_options { bias: self.optional(bias)?, ..Default::default() };
        self.run(
            |bytes| unsafe {
                sys::tamis_matmul_workspace(self.as_raw(), weights, input, output, &options, bytes)
            },
            |exec| unsafe { sys::tamis_matmul(self.as_raw(), exec, weights, input, output, &options) },
        )
    }

    /// Each token's products with the experts that it has chosen. `weights` has each expert's matrix in turn,
    /// and `bias` a row for each. `ids` is tokens x k, and `output` has a row for each of those choices.
    pub fn matmul_experts(
        &self,
        weights: &Matrix,
        experts: u16,
        ids: &Matrix,
        input: &Matrix,
        bias: Option<&Matrix>,
        output: &mut Matrix,
    ) -> Result<()> {
        let (raw, experts, ids) = (self.as_raw(), experts.into(), self.array(ids)?);
        let (weights, input, output) = (self.array(weights)?, self.array(input)?, self.array(output)?);
        let options = sys::tamis_matmul_experts_options { bias: self.optional(bias)?, ..Default::default() };
        self.run(
            |bytes| unsafe {
                sys::tamis_matmul_experts_workspace(
                    raw, weights, experts, ids, input, output, &options, bytes,
                )
            },
            |exec| unsafe {
                sys::tamis_matmul_experts(raw, exec, weights, experts, ids, input, output, &options)
            },
        )
    }

    /// Sorts each row in place.
    pub fn sort(&self, keys: &mut Matrix, order: Order) -> Result<()> {
        let (keys, options) = (self.array(keys)?, sort_options(order));
        self.run(
            |bytes| unsafe { sys::tamis_sort_workspace(self.as_raw(), keys, keys, &options, bytes) },
            |exec| unsafe { sys::tamis_sort(self.as_raw(), exec, keys, keys, &options) },
        )
    }

    /// Writes the columns of each row's keys, in order, as 32-bit or 64-bit integers.
    pub fn argsort(&self, keys: &Matrix, order: Order, indices: &mut Matrix) -> Result<()> {
        let (keys, indices, options) = (self.array(keys)?, self.array(indices)?, sort_options(order));
        self.run(
            |bytes| unsafe {
                sys::tamis_argsort_workspace(self.as_raw(), keys, indices, null(), &options, bytes)
            },
            |exec| unsafe { sys::tamis_argsort(self.as_raw(), exec, keys, indices, null(), &options) },
        )
    }

    /// The first k entries of each row's argsort, where `indices` and `values` are rows x k. With the 1 x rows
    /// `lengths`, only so many of each row's keys count, and a short row ends in indices of -1.
    pub fn topk(
        &self,
        keys: &Matrix,
        order: Order,
        lengths: Option<&Matrix>,
        indices: &mut Matrix,
        values: Option<&mut Matrix>,
    ) -> Result<()> {
        let (keys, indices, values) =
            (self.array(keys)?, self.array(indices)?, self.optional(values.as_deref())?);
        let flags = if order == Order::Ascending { sys::TAMIS_TOPK_SMALLEST } else { 0 };
        let options =
            sys::tamis_topk_options { flags, lengths: self.optional(lengths)?, ..Default::default() };
        self.run(
            |bytes| unsafe {
                sys::tamis_topk_workspace(self.as_raw(), keys, indices, values, &options, bytes)
            },
            |exec| unsafe { sys::tamis_topk(self.as_raw(), exec, keys, indices, values, &options) },
        )
    }

    /// Draws a token from each row of logits, with that row's settings, and waits for them. A row that cannot be
    /// drawn from is an error.
    pub fn sample(&self, logits: &Matrix, settings: &[Sampling]) -> Result<Vec<u32>> {
        let (rows, logits) = (logits.shape().0, self.array(logits)?);
        if settings.len() != rows {
            return Err(Error::invalid(format!("{rows} rows need as many settings, not {}", settings.len())));
        }
        let bytes = rows * size_of::<Sampling>();
        let settings =
            unsafe { Matrix::copy_of(self, u8::TYPE, (1, bytes), (settings.as_ptr().cast(), bytes))? };
        let (tokens, statuses) = (Matrix::zeros::<u32>(self, 1, rows)?, Matrix::zeros::<u32>(self, 1, rows)?);
        self.run(
            |bytes| unsafe { sys::tamis_sample_workspace(self.as_raw(), logits, null(), bytes) },
            |exec| unsafe {
                let settings = settings.as_raw().data.cast();
                sys::tamis_sample(
                    self.as_raw(),
                    exec,
                    logits,
                    settings,
                    tokens.as_raw(),
                    statuses.as_raw(),
                    null(),
                )
            },
        )?;
        for (row, status) in statuses.to_vec::<u32>()?.into_iter().enumerate() {
            let fault = match status {
                sys::TAMIS_ROW_OK => continue,
                sys::TAMIS_ROW_NAN => "has a NaN",
                sys::TAMIS_ROW_NOTHING_ALLOWED => "allows no token",
                _ => "has a setting that is out of range",
            };
            return Err(Error::invalid(format!("row {row} {fault}")));
        }
        tokens.to_vec()
    }
}

fn sort_options(order: Order) -> sys::tamis_sort_options {
    let flags = if order == Order::Descending { sys::TAMIS_SORT_DESCENDING } else { 0 };
    sys::tamis_sort_options { flags, ..Default::default() }
}
