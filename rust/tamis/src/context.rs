use std::cell::Cell;
use std::ffi::CStr;
use std::fmt;
use std::os::raw::{c_char, c_void};
use std::ptr::null_mut;

use crate::sys;

/// A call that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Such as [`sys::TAMIS_INVALID_ARGUMENT`].
    pub status: sys::tamis_status,
    /// One line that names the cause.
    pub message: String,
}

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { status: sys::TAMIS_INVALID_ARGUMENT, message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Copies a string of the library's, which must not be null.
pub(crate) unsafe fn text_of(text: *const c_char) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

/// Where a context works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The first GPU if one is usable, and else the CPU.
    Auto,
    /// The CPU.
    Cpu {
        /// 0 for one on each core.
        threads: u16,
    },
    /// The GPU with this CUDA ordinal.
    Cuda(u16),
}

/// A device, and the workspace that its operations share. It can move to another thread while it has no
/// matrices, and threads with their own may work at once.
#[derive(Debug)]
pub struct Context {
    raw: *mut sys::tamis_context,
    workspace: Cell<(*mut c_void, usize)>,
}

// SAFETY: any one thread may use a context at a time, and this type is not Sync.
unsafe impl Send for Context {}

impl Context {
    /// Opens a device.
    pub fn new(device: Device) -> Result<Self> {
        let (backend, device, threads) = match device {
            Device::Auto => (sys::TAMIS_BACKEND_AUTO, 0, 0),
            Device::Cpu { threads } => (sys::TAMIS_BACKEND_CPU, 0, threads.into()),
            Device::Cuda(ordinal) => (sys::TAMIS_BACKEND_CUDA, ordinal.into(), 0),
        };
        let options = sys::tamis_context_options { backend, device, threads, ..Default::default() };
        let mut context = Self { raw: null_mut(), workspace: Cell::new((null_mut(), 0)) };
        // SAFETY: even after a failure, the context may be asked for its error and destroyed.
        let status = unsafe { sys::tamis_context_create(&options, &mut context.raw) };
        context.check(status)?;
        Ok(context)
    }

    /// Such as "NVIDIA H100 80GB HBM3".
    pub fn device_name(&self) -> Result<String> {
        let mut info = sys::tamis_device_info::default();
        // SAFETY: on success the name is a string that lives as long as the context.
        unsafe {
            self.check(sys::tamis_context_describe(self.raw, &mut info))?;
            Ok(text_of(info.name))
        }
    }

    /// For calls of [`sys`].
    pub fn as_raw(&self) -> *mut sys::tamis_context {
        self.raw
    }

    /// Turns the status of this context's last call into a result.
    pub fn check(&self, status: sys::tamis_status) -> Result<()> {
        if status == sys::TAMIS_OK {
            return Ok(());
        }
        // SAFETY: the message is never null.
        Err(Error { status, message: unsafe { text_of(sys::tamis_context_error(self.raw)) } })
    }

    /// Uninitialised device memory, which is null if it is empty.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = null_mut();
        // SAFETY: both pointers are valid.
        self.check(unsafe { sys::tamis_allocate(self.raw, bytes, &mut memory) })?;
        Ok(memory)
    }

    /// Makes an operation's query, and then runs it with that much workspace.
    pub(crate) fn run(
        &self,
        query: impl FnOnce(&mut usize) -> sys::tamis_status,
        operation: impl FnOnce(&sys::tamis_exec) -> sys::tamis_status,
    ) -> Result<()> {
        let mut needed = 0;
        self.check(query(&mut needed))?;
        if needed > self.workspace.get().1 {
            // SAFETY: nothing else points to it, and freeing waits for the work that is queued.
            unsafe { sys::tamis_free(self.raw, self.workspace.replace((null_mut(), 0)).0) };
            self.workspace.set((self.allocate(needed)?, needed));
        }
        let (workspace, workspace_bytes) = self.workspace.get();
        self.check(operation(&sys::tamis_exec { workspace, workspace_bytes, ..Default::default() }))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: matrices borrow the context, so they are gone. This also frees the workspace.
        unsafe { sys::tamis_context_destroy(self.raw) }
    }
}
