; What the installer and the program that starts SD Kiln share.
Target amd64-unicode
ManifestDPIAware true
RequestExecutionLevel user
Name "SD Kiln"

!include FileFunc.nsh
!include LogicLib.nsh

VIProductVersion "${VERSION}.0"
VIAddVersionKey ProductName "SD Kiln"
VIAddVersionKey FileDescription "SD Kiln"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey LegalCopyright "Apache License 2.0"
