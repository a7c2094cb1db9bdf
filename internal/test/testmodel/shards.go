package testmodel

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Split copies a GGUF file into a folder of its own, as shards named stem-00001-of-0000N.gguf, and returns their paths.
func Split(t testing.TB, path, stem string, count int) []string {
	t.Helper()
	return split(t, path, stem, 0, count)
}

// SplitAfterMetadata is Split with no tensor in the first shard. Uploaders can then mend a template with a small file.
func SplitAfterMetadata(t testing.TB, path, stem string, count int) []string {
	t.Helper()
	return split(t, path, stem, 1, count)
}

func split(t testing.TB, path, stem string, empty, count int) (paths []string) {
	t.Helper()
	whole, err := gguf.Open(path)
	must(t, err)
	defer whole.Close()
	dir, all := t.TempDir(), len(whole.Tensors)
	for i := range count {
		tensors := whole.Tensors[max(i-empty, 0)*all/(count-empty) : (i+1-empty)*all/(count-empty)]
		metadata := gguf.Metadata{"split.no": uint16(i), "split.count": uint16(count), "split.tensors.count": int32(all)}
		if i == 0 {
			maps.Copy(metadata, whole.Metadata)
		}
		paths = append(paths, filepath.Join(dir, fmt.Sprintf("%s-%05d-of-%05d.gguf", stem, i+1, count)))
		writeGGUF(t, paths[i], gguf.Header{Metadata: metadata, Tensors: tensors}, whole)
	}
	return paths
}

// writeGGUF copies each tensor from where header says that it lies in source.
func writeGGUF(t testing.TB, path string, header gguf.Header, source io.ReaderAt) {
	t.Helper()
	file, err := os.Create(path)
	must(t, err)
	out, err := gguf.NewWriter(file, &gguf.Header{Metadata: header.Metadata, Tensors: slices.Clone(header.Tensors)})
	must(t, err)
	for _, tensor := range header.Tensors {
		_, err := io.Copy(out, io.NewSectionReader(source, tensor.Offset, tensor.Bytes))
		must(t, err)
	}
	must(t, file.Close())
}
