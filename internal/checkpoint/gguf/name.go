package gguf

import (
	"path/filepath"
	"strings"
)

// ModelName returns what to call the model: general.name, or else the file's name. llama.cpp's
// converter names a model after its folder, which in the Hugging Face cache is a commit's hash.
func (f *File) ModelName() string {
	const commitDigits = 40
	name, _ := f.Metadata.Text("general.name")
	if name == "" || len(name) == commitDigits && strings.Trim(name, "0123456789abcdefABCDEF") == "" {
		return strings.TrimSuffix(WholeName(filepath.Base(f.Path)), ".gguf")
	}
	return name
}
