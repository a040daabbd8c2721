/* Wine lists no display adapters. This lists STANDIN_ADAPTERS, in which ';' ends each id. */

#include <wchar.h>
#include <windows.h>

enum { SUCCESS = 0, FAILURE = 0x13, BUFFER_TOO_SMALL = 0x1a };
enum { PRESENT_IN_CLASS = 0x100 | 0x200 };

static const wchar_t *adapters(void) {
    const wchar_t *ids = _wgetenv(L"STANDIN_ADAPTERS");
    return ids ? ids : L"";
}

DWORD WINAPI CM_Get_Device_ID_List_SizeW(ULONG *size, const wchar_t *class, ULONG flags) {
    if (flags != PRESENT_IN_CLASS || _wcsicmp(class, L"{4d36e968-e325-11ce-bfc1-08002be10318}"))
        return FAILURE;
    *size = wcslen(adapters()) + 1;
    return wcscmp(adapters(), L"fail") ? SUCCESS : FAILURE;
}

DWORD WINAPI CM_Get_Device_ID_ListW(const wchar_t *class, wchar_t *list, ULONG size, ULONG flags) {
    const wchar_t *ids = adapters();
    if (size <= wcslen(ids))
        return BUFFER_TOO_SMALL;
    for (size_t n = 0; n <= wcslen(ids); n++)
        list[n] = ids[n] == L';' ? L'\0' : ids[n];
    return SUCCESS;
}
