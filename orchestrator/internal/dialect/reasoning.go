package dialect

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

// sealPrefix marks what Sluice has put in a field that an API has for encrypted or signed reasoning.
const sealPrefix = "sluice:"

// Seal puts reasoning in the form that a client sends back unread. That hides and proves nothing, since a caller may put any
// text in a prompt anyway.
func Seal(reasoning string) string {
	return sealPrefix + base64.StdEncoding.EncodeToString([]byte(reasoning))
}

// Unseal reverses Seal. ok is false for what another server wrote.
func Unseal(sealed string) (reasoning string, ok bool) {
	encoded, ok := strings.CutPrefix(sealed, sealPrefix)
	if !ok {
		return "", false
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || !utf8.Valid(decoded) {
		return "", false
	}
	return string(decoded), true
}
