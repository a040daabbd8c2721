/* Rust's standard library, and so uv.exe, takes its random numbers from a DLL that Wine 8 lacks. */

#include <windows.h>

#include <ntsecapi.h>

BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) { return RtlGenRandom(data, size); }
