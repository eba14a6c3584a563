; "SD Kiln.exe": has uv fetch a Python of our own if need be, and runs the launcher on it with no console.
!include common.nsh

OutFile "${PACKAGE}/SD Kiln.exe"
Icon "${ICON}"
SilentInstall silent

!define PYTHON "3.12"
!define SCRIPTS "$EXEDIR\starter\Scripts"

Function FetchPython
    Banner::show /set 76 "Setting up SD Kiln" "Downloading Python..."
    StrCpy $0 "$EXEDIR\python"
    System::Call 'kernel32::SetEnvironmentVariable(t "UV_PYTHON_INSTALL_DIR", t r0)'
    RMDir /r "$EXEDIR\starter"
    RMDir /r "$EXEDIR\python"
    nsExec::ExecToStack '"$EXEDIR\uv.exe" venv --quiet --color never --no-project --no-cache --system-certs \
        --managed-python --python ${PYTHON} "$EXEDIR\starter"'
    Pop $0
    Pop $1
    Banner::destroy
FunctionEnd

Section
    SetOutPath "$EXEDIR"
    ; A second start during the download would delete the first one's files.
    System::Call 'kernel32::CreateMutex(p 0, i 0, t "SDKiln.Starter") p .r9'
    System::Call 'kernel32::WaitForSingleObject(p r9, i -1)'
    nsExec::Exec '"${SCRIPTS}\python.exe" -I -S -c "import tkinter"'
    Pop $0
    ${DoWhile} $0 != "0"
        Call FetchPython
        ${If} $0 != "0"
        ${AndIf} ${Cmd} `MessageBox MB_RETRYCANCEL|MB_ICONSTOP "SD Kiln could not download its Python. \
            Check the connection and any proxy (HTTPS_PROXY), then try again.$\n$\n$1" IDCANCEL`
            SetErrorLevel 2
            Quit
        ${EndIf}
    ${Loop}
    System::Call 'kernel32::ReleaseMutex(p r9)'

    ${GetParameters} $0
    ${If} $0 == ""
        StrCpy $0 "--desktop"
    ${EndIf}
    SetOutPath "$PROFILE" ; a program's current folder cannot be deleted
    ExecWait '"${SCRIPTS}\pythonw.exe" -I -S -B "$EXEDIR\lib" $0' $0
    SetErrorLevel $0
SectionEnd
