package modelcache

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/progress"
)

// identify returns the fingerprint of a stored GGUF file, and the layers of a partial one. What it cannot read is "".
func identify(stored checkpoint.Stored) (fingerprint, layers string) {
	file := stored.Open()
	if file == nil {
		return "", ""
	}
	defer file.Close()
	fingerprint, _ = file.Fingerprint()
	if stored.Role == checkpoint.Layers {
		layers = heldLayers(file)
	}
	return fingerprint, layers
}

// heldLayers names the layers that need no fetching, as in "0-3, 7".
func heldLayers(file *gguf.File) string {
	m, err := model.Describe(file)
	if err != nil {
		return ""
	}
	var runs []string
	for first := 0; first < m.Layers; first++ {
		end := first
		for end < m.Layers && file.Has(m.Tensors(model.Range{First: end, End: end + 1})) {
			end++
		}
		if end == first+1 {
			runs = append(runs, strconv.Itoa(first))
		} else if end > first {
			runs = append(runs, model.Range{First: first, End: end}.String())
		}
		first = end
	}
	return strings.Join(runs, ", ")
}

func guardsOfPartial(paths ...string) (guards []string) {
	for _, path := range paths {
		guards = append(guards, path, checksum.LockOf(path))
	}
	return guards
}

// storedBytes leaves out the holes of a partial file.
func storedBytes(path string, info os.FileInfo) int64 {
	if !info.Mode().IsRegular() || !strings.HasSuffix(path, checksum.PartialSuffix) {
		return info.Size()
	}
	file, err := checksum.OpenPartial(path)
	if err != nil {
		return info.Size()
	}
	defer file.Close()
	held, _ := file.Held() // verify reports it
	return checksum.TotalBytes(held)
}

func verifyPartial(ctx context.Context, path string, reporter progress.Reporter) error {
	file, err := checksum.OpenPartial(path)
	if err != nil {
		return err
	}
	defer file.Close()
	task := reporter.Bytes("checking a part", storedBytes(path, file.Info))
	defer task.End()
	return file.Verify(ctx, task.Set)
}
