; Installs for one user, without admin rights. Exports, jobs and settings lie elsewhere, and are never touched.
!include common.nsh
!include MUI2.nsh
!include Win\COM.nsh
!include Win\Propkey.nsh

!define KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\SDKiln"
!define MENU "$SMPROGRAMS\SD Kiln"
!define PROGRAM "$INSTDIR\SD Kiln.exe"

OutFile "${OUT}"
SetCompressor /SOLID lzma
InstallDir "$LOCALAPPDATA\Programs\SD Kiln"
InstallDirRegKey HKCU "${KEY}" InstallLocation
BrandingText "SD Kiln ${VERSION}"

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_DIRECTORYPAGE_TEXT_TOP "SD Kiln is installed for you alone. Its first start downloads about 500 MB into \
    this folder, and needs 3 GB free there."
!define MUI_FINISHPAGE_RUN "${PROGRAM}"
!define MUI_UNCONFIRMPAGE_TEXT_TOP "This removes SD Kiln and its packages. Your models stay, and so do the exports, \
    the cache and the settings in $LOCALAPPDATA\sdkiln."
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Refuse text
    MessageBox MB_OK|MB_ICONSTOP "${text}" /SD IDOK
    SetErrorLevel 2
    Abort
!macroend

; Windows does not let a running program be opened for writing.
!macro RefuseIfRunning program
    ${If} ${FileExists} "${program}"
        ClearErrors
        FileOpen $0 "${program}" a
        ${If} ${Errors}
            !insertmacro Refuse "SD Kiln is running. Close its window, let its jobs end or cancel them, and try again."
        ${EndIf}
        FileClose $0
    ${EndIf}
!macroend

; With the window's own id (sdkiln.system.qt), pinning the window to the taskbar pins this entry and not Python.
Function MakeMainEntry
    !insertmacro ComHlpr_CreateInProcInstance ${CLSID_ShellLink} ${IID_IShellLink} r0 ""
    StrCpy $1 "${PROGRAM}"
    ${IShellLink::SetPath} $0 '(r1)'
    StrCpy $2 0
    ${IUnknown::QueryInterface} $0 '("${IID_IPropertyStore}", .r2)'
    ${If} $2 P<> 0
        System::Call '*${SYSSTRUCT_PROPERTYKEY}(${PKEY_AppUserModel_ID}) p .r3'
        System::Call '*(&w32 "SDKiln.Window") p .r4'
        System::Call '*(l ${VT_LPWSTR}, p r4, p 0) p .r5' ; a PROPVARIANT
        ${IPropertyStore::SetValue} $2 '(r3, r5)'
        ${IPropertyStore::Commit} $2 ""
        ${IUnknown::Release} $2 ""
    ${EndIf}
    ${IUnknown::QueryInterface} $0 '("${IID_IPersistFile}", .r2)'
    StrCpy $1 "${MENU}\SD Kiln.lnk"
    ${IPersistFile::Save} $2 '(r1, 1)'
    ${IUnknown::Release} $2 ""
    ${IUnknown::Release} $0 ""
FunctionEnd

Section
    ; Uninstalling deletes folders with common names, so they must be ours alone.
    ${DirState} "$INSTDIR" $0
    ${If} $0 = 1
    ${AndIfNot} ${FileExists} "$INSTDIR\release.txt"
        StrCpy $INSTDIR "$INSTDIR\SD Kiln"
    ${EndIf}
    !insertmacro RefuseIfRunning "${PROGRAM}"
    ClearErrors
    SetOutPath "$INSTDIR"
    FileOpen $0 "$INSTDIR\release.txt" a
    ${If} ${Errors}
        !insertmacro Refuse "You may not write to $INSTDIR. Start again, and choose a folder of your own."
    ${EndIf}
    FileClose $0
    Delete "$INSTDIR\sdkiln-*.whl"
    RMDir /r "$INSTDIR\lib"
    File /r "${PACKAGE}/*"
    WriteUninstaller "$INSTDIR\Uninstall.exe"

    CreateDirectory "${MENU}"
    Call MakeMainEntry
    CreateShortcut "${MENU}\SD Kiln command line.lnk" "${PROGRAM}" "--command-line"
    CreateShortcut "${MENU}\Repair SD Kiln.lnk" "${PROGRAM}" "--desktop --repair"

    WriteRegStr HKCU "${KEY}" DisplayName "SD Kiln"
    WriteRegStr HKCU "${KEY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${KEY}" DisplayIcon "${PROGRAM}"
    WriteRegStr HKCU "${KEY}" InstallLocation "$INSTDIR"
    WriteRegStr HKCU "${KEY}" ModifyPath '"${PROGRAM}" --desktop --repair'
    WriteRegStr HKCU "${KEY}" UninstallString '"$INSTDIR\Uninstall.exe"'
    WriteRegStr HKCU "${KEY}" QuietUninstallString '"$INSTDIR\Uninstall.exe" /S'
    WriteRegDWORD HKCU "${KEY}" EstimatedSize 2000000
    WriteRegDWORD HKCU "${KEY}" NoRepair 1
SectionEnd

Section Uninstall
    !insertmacro RefuseIfRunning "${PROGRAM}"
    !insertmacro RefuseIfRunning "$INSTDIR\runtime\venv\Scripts\python.exe"
    RMDir /r "$INSTDIR\runtime"
    RMDir /r "$INSTDIR\starter"
    RMDir /r "$INSTDIR\python"
    RMDir /r "$INSTDIR\lib"
    RMDir /r "$INSTDIR\licenses"
    Delete "$INSTDIR\sdkiln-*.whl"
    Delete "$INSTDIR\icon.png"
    Delete "$INSTDIR\pins.txt"
    Delete "$INSTDIR\release.txt"
    Delete "$INSTDIR\uv.exe"
    Delete "${PROGRAM}"
    Delete "$INSTDIR\Uninstall.exe"
    RMDir "$INSTDIR" ; only if nothing of the user's lies there
    Delete "${MENU}\*SD Kiln*.lnk"
    RMDir "${MENU}"
    DeleteRegKey HKCU "${KEY}"
SectionEnd
