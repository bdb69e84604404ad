use std::fmt;
use std::mem::{size_of, size_of_val};
use std::os::raw::c_void;

use crate::context::text_of;
use crate::{sys, Context, Error, Result};

/// The type of a matrix, by its GGUF number, such as `Type(sys::TAMIS_Q4_K)` or `f32::TYPE`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type(pub sys::tamis_type);

impl Type {
    /// The bytes in a row of so many elements, which must be a whole number of the type's blocks.
    pub fn row_bytes(self, columns: usize) -> Result<usize> {
        // SAFETY: it takes any numbers.
        let bytes = unsafe { sys::tamis_row_bytes(self.0, columns.try_into().unwrap_or(-1)) };
        bytes
            .try_into()
            .map_err(|_| Error::invalid(format!("a row of {self:?} cannot have {columns} elements")))
    }

    pub(crate) fn describe(self, rows: usize, columns: usize) -> Result<(sys::tamis_array, usize)> {
        let bytes = self.row_bytes(columns)?.checked_mul(rows);
        match (bytes, rows.try_into()) {
            (Some(bytes), Ok(rows)) if isize::try_from(bytes).is_ok() => Ok((
                sys::tamis_array { type_: self.0, rows, columns: columns as i64, ..Default::default() },
                bytes,
            )),
            _ => Err(Error::invalid(format!("a matrix of {rows} x {columns} is too large"))),
        }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: it takes any number, and a name lasts for ever.
        match unsafe { sys::tamis_type_name(self.0) } {
            name if name.is_null() => write!(formatter, "type {}", self.0),
            name => formatter.write_str(&unsafe { text_of(name) }),
        }
    }
}

/// The bits of an IEEE half.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// A float or an integer that a matrix can hold.
///
/// # Safety
///
/// It has the size of `TYPE` and no padding, and every pattern of its bits is a value.
pub unsafe trait Element: Copy + Default {
    /// The type of a matrix of these.
    const TYPE: Type;
}

macro_rules! elements {
    ($($element:ty = $number:ident),*) => {
        $(unsafe impl Element for $element {
            const TYPE: Type = Type(sys::$number);
        })*
    };
}

elements!(f32 = TAMIS_F32, f64 = TAMIS_F64, F16 = TAMIS_F16, Bf16 = TAMIS_BF16);
elements!(i8 = TAMIS_I8, i16 = TAMIS_I16, i32 = TAMIS_I32, i64 = TAMIS_I64);
elements!(u8 = TAMIS_U8, u16 = TAMIS_U16, u32 = TAMIS_U32, u64 = TAMIS_U64);

/// Packed rows in the memory of a context's device, which it owns.
#[derive(Debug)]
pub struct Matrix<'c> {
    pub(crate) context: &'c Context,
    array: sys::tamis_array,
}

impl<'c> Matrix<'c> {
    /// Copies a matrix of so many bytes from `source`, which must be readable for all of them.
    pub(crate) unsafe fn copy_of(
        context: &'c Context,
        kind: Type,
        (rows, columns): (usize, usize),
        (source, given): (*const c_void, usize),
    ) -> Result<Self> {
        let (array, bytes) = kind.describe(rows, columns)?;
        if given != bytes {
            return Err(Error::invalid(format!(
                "{rows} x {columns} of {kind:?} takes {bytes} bytes, not {given}"
            )));
        }
        let matrix = Self { context, array: sys::tamis_array { data: context.allocate(bytes)?, ..array } };
        context.check(sys::tamis_copy(context.as_raw(), matrix.array.data, source, bytes))?;
        Ok(matrix)
    }

    /// Copies rows of any type, such as weights as they lie in a GGUF file.
    pub fn from_bytes(
        context: &'c Context,
        kind: Type,
        rows: usize,
        columns: usize,
        bytes: &[u8],
    ) -> Result<Self> {
        // SAFETY: a slice is readable for its length.
        unsafe { Self::copy_of(context, kind, (rows, columns), (bytes.as_ptr().cast(), bytes.len())) }
    }

    /// Copies rows of floats or integers.
    pub fn from_slice<T: Element>(
        context: &'c Context,
        rows: usize,
        columns: usize,
        values: &[T],
    ) -> Result<Self> {
        // SAFETY: as above, and elements have no padding.
        unsafe {
            Self::copy_of(context, T::TYPE, (rows, columns), (values.as_ptr().cast(), size_of_val(values)))
        }
    }

    /// A matrix for an operation to write.
    pub fn zeros<T: Element>(context: &'c Context, rows: usize, columns: usize) -> Result<Self> {
        const PIECE_BYTES: usize = 1 << 24;
        let (array, bytes) = T::TYPE.describe(rows, columns)?;
        let matrix = Self { context, array: sys::tamis_array { data: context.allocate(bytes)?, ..array } };
        let zeros = vec![0u8; bytes.min(PIECE_BYTES)];
        for start in (0..bytes).step_by(PIECE_BYTES) {
            let piece = matrix.array.data.cast::<u8>().wrapping_add(start).cast();
            // SAFETY: the piece ends within both.
            context.check(unsafe {
                sys::tamis_copy(
                    context.as_raw(),
                    piece,
                    zeros.as_ptr().cast(),
                    PIECE_BYTES.min(bytes - start),
                )
            })?;
        }
        Ok(matrix)
    }

    /// Its rows, and the elements in each.
    pub fn shape(&self) -> (usize, usize) {
        (self.array.rows as usize, self.array.columns as usize)
    }

    /// The type of its elements.
    pub fn kind(&self) -> Type {
        Type(self.array.type_)
    }

    /// For calls of [`sys`], and for other libraries' kernels.
    pub fn as_raw(&self) -> &sys::tamis_array {
        &self.array
    }

    fn count_of<T: Element>(&self) -> Result<usize> {
        if self.kind() != T::TYPE {
            return Err(Error::invalid(format!("the matrix is {:?}, not {:?}", self.kind(), T::TYPE)));
        }
        Ok(self.shape().0 * self.shape().1)
    }

    /// Overwrites all its elements, after the work that is queued.
    pub fn write<T: Element>(&mut self, values: &[T]) -> Result<()> {
        let count = self.count_of::<T>()?;
        if values.len() != count {
            return Err(Error::invalid(format!("the matrix has {count} elements, not {}", values.len())));
        }
        // SAFETY: the two have the same size.
        self.context.check(unsafe {
            sys::tamis_copy(
                self.context.as_raw(),
                self.array.data,
                values.as_ptr().cast(),
                size_of_val(values),
            )
        })
    }

    /// Waits for the work that is queued, and copies all its elements to the host.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.count_of::<T>()?];
        let bytes = values.len() * size_of::<T>();
        // SAFETY: the two have the same size, and any bits are a value.
        self.context.check(unsafe {
            sys::tamis_copy(self.context.as_raw(), values.as_mut_ptr().cast(), self.array.data, bytes)
        })?;
        Ok(values)
    }
}

impl Drop for Matrix<'_> {
    fn drop(&mut self) {
        // SAFETY: it owns the memory, and freeing waits for the work that is queued.
        unsafe { sys::tamis_free(self.context.as_raw(), self.array.data) }
    }
}
