package checkpoint_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// wideCheckpoint is "moe" with random weights, and with experts that outweigh the samples of a fingerprint.
func wideCheckpoint(t *testing.T, seed byte) (dir string) {
	const factor = 16
	dir = testmodel.Dir(t, "moe")
	changeFile(filepath.Join(dir, "config.json"), func(text []byte) []byte {
		return bytes.Replace(text, []byte(`"intermediate_size": 32`), fmt.Appendf(nil, `"intermediate_size": %d`, 32*factor), 1)
	})
	changeFile(filepath.Join(dir, "model.safetensors"), func(file []byte) []byte {
		var tensors map[string]*struct {
			Dtype string `json:"dtype"`
			Shape []int  `json:"shape"`
			Span  [2]int `json:"data_offsets"`
		}
		must(0, json.Unmarshal(file[8:][:binary.LittleEndian.Uint64(file)], &tensors))
		delete(tensors, "__metadata__")
		end := 0
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			tensor := tensors[name]
			size := tensor.Span[1] - tensor.Span[0]
			if axis := slices.IndexFunc(tensor.Shape, func(n int) bool { return n == 32 || n == 64 }); len(tensor.Shape) == 3 {
				tensor.Shape[axis] *= factor
				size *= factor
			}
			tensor.Span, end = [2]int{end, end + size}, end+size
		}
		header, weights := must(json.Marshal(tensors)), make([]byte, end)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(weights)
		for i := 1; i < end; i += 2 {
			weights[i] = weights[i]&0x80 | 0x3d // small and finite
		}
		return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, weights)
	})
	return dir
}

// wideGGUF returns a folder with a model of three layers.
func wideGGUF(t *testing.T, seed byte) (dir string) {
	dir = t.TempDir()
	m := testmodel.Small(gguf.Q8_0)
	m.Layers, m.FeedForward, m.Seed = 3, 1024, uint64(seed)
	must(0, m.Write(t.Context(), filepath.Join(dir, "m-Q8_0.gguf"), progress.Reporter{}))
	return dir
}

// repository is a model on a hub, and a cache of each kind.
type repository struct {
	t       *testing.T
	dir     string
	server  *hubtest.Server
	options checkpoint.Options
	whole   *gguf.File // from other caches
	bytes   int64      // of the weights on the hub
}

func newRepository(t *testing.T, dir string, intercept hubtest.Intercept) *repository {
	other, options := serve(t, dir)
	r := &repository{t: t, dir: dir, whole: open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))}
	r.server = hubtest.Start(t, os.DirFS(dir), intercept)
	for _, name := range must(fs.Glob(os.DirFS(dir), "*")) {
		if ext := filepath.Ext(name); ext == ".gguf" || ext == ".safetensors" {
			r.bytes += must(os.Stat(filepath.Join(dir, name))).Size()
		}
	}
	other.Close()
	r.options = checkpoint.Options{CacheDir: t.TempDir(), Hub: r.server.Client(t)}
	return r
}

// eachForm runs a test on a checkpoint and on the shards of a GGUF file. write gives its folder, with weights by seed.
func eachForm(t *testing.T, test func(t *testing.T, write func(seed byte) (dir string))) {
	for name, write := range map[string]func(*testing.T, byte) string{
		"checkpoint": wideCheckpoint,
		"shards": func(t *testing.T, seed byte) string {
			return filepath.Dir(testmodel.Split(t, filepath.Join(wideGGUF(t, seed), "m-Q8_0.gguf"), "m-Q8_0", 2)[0])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(seed byte) string { return write(t, seed) })
		})
	}
}

func layerOf(file *gguf.File, layer int) []gguf.Tensor {
	return slices.DeleteFunc(slices.Clone(file.Tensors), func(t gguf.Tensor) bool { return !strings.HasPrefix(t.Name, fmt.Sprint("blk.", layer, ".")) })
}

func (r *repository) open() *gguf.File {
	file := must(checkpoint.OpenPart(r.t.Context(), hubtest.Repo, checkpoint.Part{}, r.options))
	r.t.Cleanup(func() { file.Close() })
	return file
}

func (r *repository) pull(layer int) error {
	options := r.options
	options.Update, options.Verify = true, true
	fetch := func(file *gguf.File) error { return file.Fetch(r.t.Context(), layerOf(file, layer)) }
	file, err := checkpoint.OpenPart(r.t.Context(), hubtest.Repo, checkpoint.Part{Fetch: fetch}, options)
	if err == nil {
		file.Close()
	}
	return err
}

// expectLayer fetches a layer, and compares it with the whole file's.
func (r *repository) expectLayer(file *gguf.File, layer int) {
	r.t.Helper()
	must(0, file.Fetch(r.t.Context(), layerOf(file, layer)))
	expectTensors(r.t, file, r.whole, layerOf(file, layer))
}

func expectTensors(t *testing.T, part, whole *gguf.File, tensors []gguf.Tensor) {
	t.Helper()
	if got, want := must(part.Fingerprint()), must(whole.Fingerprint()); got != want || part.ModelName() != whole.ModelName() {
		t.Errorf("the part is %s of %s, and the whole file %s of %s", got, part.ModelName(), want, whole.ModelName())
	}
	for _, tensor := range tensors {
		got, want := make([]byte, tensor.Bytes), make([]byte, tensor.Bytes)
		must(whole.ReadAt(want, tensor.Offset))
		if _, err := part.ReadAt(got, tensor.Offset); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s differs from the whole file's: %v", tensor.Name, err)
		}
	}
}

// expectShare checks which share of the weights the hub sends during step.
func (r *repository) expectShare(what string, least, most float64, step func()) {
	r.t.Helper()
	before := r.server.WeightBytes()
	step()
	if share := float64(r.server.WeightBytes()-before) / float64(r.bytes); share < least || share > most {
		r.t.Errorf("%s fetched %.3f of the weights, want %v to %v", what, share, least, most)
	}
}

func (r *repository) partialFiles() []string {
	return must(filepath.Glob(filepath.Join(r.options.CacheDir, "models", "*", "*"+checksum.PartialSuffix)))
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

func TestAPartFetchesOnlyWhatItLacks(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(0), hubtest.ForbidWeights(t))
		var file *gguf.File
		r.expectShare("the fingerprint", 0.01, 0.35, func() { file = r.open() })
		expectTensors(t, file, r.whole, nil)
		hole, _ := file.Tensor("blk.2.ffn_down_exps.weight")
		if _, err := file.ReadAt(make([]byte, hole.Bytes), hole.Offset); !errors.Is(err, checksum.ErrAbsent) {
			t.Errorf("a read of a layer that was not fetched: %v", err)
		}
		r.expectShare("a layer", 0.2, 0.36, func() { r.expectLayer(file, 1) })
		r.expectShare("that layer again", 0, 0, func() { r.expectLayer(r.open(), 1) })
		r.expectShare("another layer", 0.2, 0.36, func() { r.expectLayer(file, 2) })
		for _, path := range r.partialFiles() {
			_, err := gguf.Open(path)
			expectError(t, err, "holds only some layers")
			if bytes.HasPrefix(must(os.ReadFile(path)), []byte("GGUF")) {
				t.Errorf("other programs would take %s for a model", path)
			}
		}

		r.options.Hub.Offline = true
		r.expectLayer(r.open(), 2)
		expectError(t, r.open().Fetch(t.Context(), layerOf(file, 0)), "HF_HUB_OFFLINE")
		_, err := checkpoint.Resolve(t.Context(), hubtest.Repo, r.options)
		expectError(t, err, "HF_HUB_OFFLINE")
	})
}

func TestAWholeDownloadReusesAPartAndChecksIt(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(0), nil)
		must(0, errors.Join(r.pull(0), r.pull(2)))
		r.options.Hub.Offline = true
		peeked, missing, err := checkpoint.Peek(t.Context(), hubtest.Repo, r.options)
		r.options.Hub.Offline = false
		if must(0, err); missing.Bytes > r.bytes*2/5 || missing.Bytes < r.bytes/5 {
			t.Errorf("%d of %d bytes are said to be missing", missing.Bytes, r.bytes)
		}
		expectTensors(t, peeked, r.whole, nil)
		peeked.Close()
		r.expectShare("the rest", 0.2, 0.45, func() {
			expectTensors(t, open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, r.options))), r.whole, r.whole.Tensors)
		})
		if left := r.partialFiles(); left != nil {
			t.Errorf("%v are left", left)
		}
		if file := r.open(); file.Shards[0].IsPartial() {
			t.Error("a part does not use the whole file")
		}
	})
}

func TestAWholeDownloadMendsWhatAPartGotWrong(t *testing.T) {
	t.Parallel()
	dir := wideGGUF(t, 0)
	r, path := newRepository(t, dir, nil), filepath.Join(dir, "m-Q8_0.gguf")
	tensor, _ := r.whole.Tensor("blk.1.ffn_down_exps.weight")
	flip := func(file []byte) []byte { file[tensor.Offset+tensor.Bytes/4] ^= 1; return file }
	changeFile(path, flip)
	must(0, r.pull(1))
	changeFile(path, flip)
	expectTensors(t, open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, r.options))), r.whole, r.whole.Tensors)
}

func TestARunningPartCopiesFromAWholeDownload(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(0), nil)
		file := r.open()
		must(checkpoint.Resolve(t.Context(), hubtest.Repo, r.options))
		r.expectShare("a layer", 0, 0, func() { r.expectLayer(file, 2) })
	})
}

func TestAPartOfAConversionHasTheWholeOnesBytes(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{wideCheckpoint(t, 0), testmodel.Dir(t, "dense"), testmodel.Dir(t, "families/qwen2_moe")} {
		for _, quant := range checkpoint.Quants() {
			whole := open(t, must(checkpoint.Resolve(t.Context(), dir, checkpoint.Options{Quant: quant, CacheDir: t.TempDir()})))
			part := must(checkpoint.OpenPart(t.Context(), dir, checkpoint.Part{}, checkpoint.Options{Quant: quant, CacheDir: t.TempDir()}))
			must(0, part.Fetch(t.Context(), part.Tensors))
			expectTensors(t, part, whole, part.Tensors)
			part.Close()
		}
	}
}

func TestAPartRefusesAFolderThatHasChanged(t *testing.T) {
	t.Parallel()
	dir := wideCheckpoint(t, 0)
	part := must(checkpoint.OpenPart(t.Context(), dir, checkpoint.Part{}, checkpoint.Options{CacheDir: t.TempDir()}))
	defer part.Close()
	changeFile(filepath.Join(dir, "config.json"), func(text []byte) []byte { return append(text, '\n') })
	expectError(t, part.Fetch(t.Context(), layerOf(part, 2)), "has changed since the start")
}

// cutOff breaks the connection after so many bytes of a body.
type cutOff struct {
	http.ResponseWriter
	left int
}

func (w *cutOff) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left == 0 {
		w.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestRangesResume(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		dir := write(0)
		var cuts atomic.Int64
		var stop atomic.Pointer[context.CancelFunc]
		r := newRepository(t, dir, func(w http.ResponseWriter, request *http.Request) bool {
			cancel := stop.Load()
			if cancel == nil || request.Header.Get("Range") == "" {
				return false
			}
			if cuts.Add(1) > 12 { // more than the tries without progress
				(*cancel)()
			}
			http.ServeFile(&cutOff{w, 100_000}, request, filepath.Join(dir, filepath.Base(request.URL.Path)))
			return true
		})
		file := r.open()
		ctx, cancel := context.WithCancel(t.Context())
		stop.Store(&cancel)
		if err := file.Fetch(ctx, layerOf(file, 2)); !errors.Is(err, context.Canceled) {
			t.Fatalf("after %d cuts: %v", cuts.Load(), err)
		}
		stop.Store(nil)
		r.expectShare("the rest of a layer", 0.05, 0.26, func() { r.expectLayer(r.open(), 2) })
	})
}

func TestAServerThatIgnoresRangesSendsTheWholeFile(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		dir := write(0)
		for _, ignoresAtFirst := range []bool{true, false} {
			var ignores atomic.Bool
			r := newRepository(t, dir, func(_ http.ResponseWriter, request *http.Request) bool {
				if ignores.Load() {
					request.Header.Del("Range")
				}
				return false
			})
			ignores.Store(ignoresAtFirst)
			file := r.open()
			ignores.Store(true)
			r.expectLayer(file, 0)
			r.expectLayer(file, 2)
			r.expectShare("a layer of a file that has come whole", 0, 0, func() { r.expectLayer(file, 1) })
			if !ignoresAtFirst && !file.Shards[0].IsPartial() {
				t.Error("the part was whole from the start")
			}
		}
	})
}

func TestAPartKeepsToItsRevision(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r, newer := newRepository(t, write(0), nil), newRepository(t, write(1), nil)
		must(0, r.pull(0))
		var hasOld, isFailing atomic.Bool
		moved := hubtest.StartAt(t, strings.Repeat("f", 40), os.DirFS(newer.dir), func(w http.ResponseWriter, request *http.Request) bool {
			var first, last int
			if _, err := fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-%d", &first, &last); err == nil && isFailing.Load() && last-first > 1<<20 {
				http.Error(w, "", http.StatusServiceUnavailable)
				return true
			}
			isOld := hasOld.Load() && strings.Contains(request.URL.Path, hubtest.Commit)
			if isOld {
				r.server.Config.Handler.ServeHTTP(w, request)
			}
			return isOld
		})
		r.options.Hub.Endpoint = moved.URL
		file := r.open()
		expectError(t, file.Fetch(t.Context(), layerOf(file, 2)), "no longer has the file")
		hasOld.Store(true)
		r.expectLayer(file, 2)

		isFailing.Store(true)
		expectError(t, r.pull(2), "HTTP 503")
		r.expectLayer(r.open(), 2)
		isFailing.Store(false)
		must(0, r.pull(2))
		newer.expectLayer(r.open(), 2)
	})
}

func TestRangesOfAnotherRevisionAreRefused(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		newer := write(1)
		var labels atomic.Pointer[http.Header]
		r := newRepository(t, write(0), func(w http.ResponseWriter, request *http.Request) bool {
			header := labels.Load()
			if header != nil {
				maps.Copy(w.Header(), *header)
				http.ServeFile(w, request, filepath.Join(newer, filepath.Base(request.URL.Path)))
			}
			return header != nil
		})
		file := r.open()
		for header, want := range map[*http.Header]string{
			{"X-Repo-Commit": {strings.Repeat("f", 40)}}:             "no longer has the file",
			{"X-Linked-Etag": {`"` + strings.Repeat("f", 64) + `"`}}: "no longer has the file",
			{}: "differ from those that came earlier",
		} {
			labels.Store(header)
			expectError(t, file.Fetch(t.Context(), layerOf(file, 2)), want)
		}
		labels.Store(nil)
		r.expectLayer(file, 2)
	})
}

func TestSamplesGoPastTheHubsRateLimit(t *testing.T) {
	t.Parallel()
	dir := wideGGUF(t, 0)
	var signature, atHub atomic.Int64
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.FormValue("signature") != fmt.Sprint(signature.Load()) || request.Header.Get("Authorization") != "" {
			http.Error(w, "", http.StatusForbidden)
			return
		}
		if request.Method == http.MethodHead && signature.Load() > 0 {
			signature.Add(1) // it expires at once
		}
		http.ServeFile(w, request, filepath.Join(dir, "m-Q8_0.gguf"))
	}))
	defer storage.Close()
	for _, expires := range []bool{false, true} {
		r := newRepository(t, dir, func(w http.ResponseWriter, request *http.Request) bool {
			isFile := strings.Contains(request.URL.Path, "/resolve/")
			if isFile {
				atHub.Add(1)
				http.Redirect(w, request, fmt.Sprint(storage.URL, "?signature=", signature.Load()), http.StatusFound)
			}
			return isFile
		})
		r.options.Hub.Token = "secret"
		expectTensors(t, r.open(), r.whole, nil)
		if requests := atHub.Swap(0); requests > 3 != expires {
			t.Errorf("the hub got %d requests", requests)
		}
		signature.Add(1)
	}
}

func TestPartsShareACache(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(0), nil)
		r.expectShare("four parts with two layers", 0.5, 0.9, func() {
			var group errgroup.Group
			for _, layer := range []int{1, 2, 1, 2} {
				group.Go(func() error { return r.pull(layer) })
			}
			must(0, group.Wait())
		})
		r.server.Close()
		r.expectLayer(r.open(), 1)
		r.expectLayer(r.open(), 2)
	})
}

func TestPullMendsAPart(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(0), nil)
		must(0, r.pull(2))
		tensor, _ := r.whole.Tensor("blk.2.ffn_down_exps.weight")
		weights, file := make([]byte, 64), r.open()
		must(r.whole.ReadAt(weights, tensor.Offset+tensor.Bytes/4))
		path := file.Shards[gguf.ShardAt(file.Shards, tensor.Offset)].Path
		changeFile(path, func(content []byte) []byte { content[bytes.Index(content, weights)] ^= 1; return content })
		_, err := file.ReadAt(weights, tensor.Offset+tensor.Bytes/4)
		expectError(t, err, "mend it with 'sluice pull --layers'")
		r.expectShare("a damaged block", 0, 0.01, func() { must(0, r.pull(2)) })
		r.expectLayer(r.open(), 2)

		must(0, os.Truncate(path, 1<<20))
		r.expectLayer(r.open(), 2)
	})
}

func TestOnlyAPartThatSeesGetsTheImageEncoder(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{filepath.Dir(testmodel.Seeing(t, "llama3")), testmodel.Dir(t, "encoders/idefics3")} {
		r := newRepository(t, dir, nil)
		if got := must(checkpoint.Projector(r.open())); got != "" {
			t.Errorf("a follower has %s", got)
		}
		for range 2 {
			file := must(checkpoint.OpenPart(t.Context(), hubtest.Repo, checkpoint.Part{HasProjector: true}, r.options))
			got, want := must(checkpoint.Projector(file)), must(checkpoint.Projector(r.whole))
			if !bytes.Equal(must(os.ReadFile(got)), must(os.ReadFile(want))) {
				t.Errorf("%s differs from %s", got, want)
			}
			file.Close()
			r.options.Hub.Offline = true
		}
	}
}

func TestAFootprintCountsTheDiskAndDownloadsWithoutConverting(t *testing.T) {
	t.Parallel()
	eachForm(t, func(t *testing.T, write func(byte) string) {
		r := newRepository(t, write(1), nil)
		file := r.open()
		layer := layerOf(file, 1)
		footprint := must(file.Footprints(t.Context(), [][]gguf.Tensor{layer}))[0]
		heldBytes := func() (bytes int64) {
			must(0, filepath.WalkDir(r.options.CacheDir, func(path string, _ fs.DirEntry, err error) error {
				if strings.HasSuffix(path, checksum.PartialSuffix) {
					partial := must(checksum.OpenPartial(path))
					defer partial.Close()
					bytes += checksum.TotalBytes(must(partial.Held()))
				}
				return err
			}))
			return bytes
		}
		before, want := heldBytes(), footprint.MissingBytes()
		must(0, footprint.Download(t.Context()))
		if isCheckpoint := len(file.Shards) == 1; file.Has(layer) == isCheckpoint {
			t.Errorf("after the download, the layer's presence is %v", isCheckpoint)
		}
		downloaded := r.server.WeightBytes()
		must(0, file.Fetch(t.Context(), layer))
		if more := r.server.WeightBytes() - downloaded; more != 0 || footprint.MissingBytes() != 0 {
			t.Errorf("%d more bytes were downloaded, and %d are missing", more, footprint.MissingBytes())
		}
		if got := heldBytes() - before; want == 0 || got < want || got > want+want/20 {
			t.Errorf("the layer took %d bytes, and %d were foreseen", got, want)
		}
	})
}
