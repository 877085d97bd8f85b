/* bcryptprimitives.dll, for a wine that lacks it. Rust's standard library takes its random numbers from there. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T size) { return RtlGenRandom(bytes, (ULONG)size); }
