use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use crate::context::text_of;
use crate::{sys, Context, Error, Matrix, Result, Type};

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::invalid("a path or a name cannot hold a NUL"))
}

/// A GGUF file, or all the shards of a split one. It must not change while it is open.
#[derive(Debug)]
pub struct Gguf {
    raw: *mut sys::tamis_gguf,
}

// SAFETY: an open file is read-only.
unsafe impl Send for Gguf {}
unsafe impl Sync for Gguf {}

impl Gguf {
    /// Maps a file. The context only takes the error.
    pub fn open(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let path = c_string(path.as_ref().as_os_str().as_bytes())?;
        let mut raw = null_mut();
        // SAFETY: all three pointers are valid.
        context.check(unsafe { sys::tamis_gguf_open(context.as_raw(), path.as_ptr(), &mut raw) })?;
        Ok(Self { raw })
    }

    /// The names of its tensors, in the file's order.
    pub fn names(&self) -> Vec<String> {
        // SAFETY: every index below the count has a name.
        unsafe {
            let count = sys::tamis_gguf_tensor_count(self.raw);
            (0..count).map(|index| text_of(sys::tamis_gguf_tensor_name(self.raw, index))).collect()
        }
    }

    /// Copies a tensor to a context's device. Its first GGUF dimension is the columns, and the others fold
    /// into the rows.
    pub fn load<'c>(&self, context: &'c Context, name: &str) -> Result<Matrix<'c>> {
        let name = c_string(name.as_bytes())?;
        let mut tensor = sys::tamis_array::default();
        // SAFETY: on success the tensor is packed rows within the mapping.
        unsafe {
            context.check(sys::tamis_gguf_tensor(context.as_raw(), self.raw, name.as_ptr(), &mut tensor))?;
            let (kind, rows, columns) = (Type(tensor.type_), tensor.rows as usize, tensor.columns as usize);
            Matrix::copy_of(context, kind, (rows, columns), (tensor.data, kind.describe(rows, columns)?.1))
        }
    }
}

impl Drop for Gguf {
    fn drop(&mut self) {
        // SAFETY: nothing points into the mapping.
        unsafe { sys::tamis_gguf_close(self.raw) }
    }
}
