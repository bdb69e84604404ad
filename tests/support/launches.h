// What the library's launches met. A build without CUDA lacks the function.
#pragma once

// How many have been refused, on any thread, because their capture had been spoiled.
int launches_spoiled(void);
