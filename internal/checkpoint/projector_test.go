package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// folderOf copies files into a new folder. The keys are their new names.
func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, source := range files {
		create(name, string(must(os.ReadFile(source))))(t, dir)
	}
	return dir
}

func projectorOf(t *testing.T, model string) string {
	return must(checkpoint.Projector(open(t, model)))
}

func TestTheProjectorBesideAModelMustSuitIt(t *testing.T) {
	smolVLM, text := testmodel.GGUF(t, "encoders/idefics3", ""), testmodel.GGUF(t, "dense", "")
	wider, _, _ := testmodel.Family(t, "qwen3_5")
	suits, qwen := testmodel.EncoderFile(t, "mmproj-idefics3"), testmodel.EncoderFile(t, "mmproj-qwen3_5")
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{map[string]string{"smol-2-Q8_0.gguf": smolVLM}, "."},
		{map[string]string{"smol-2-Q8_0.gguf": text, "mmproj.gguf": suits}, "."},
		{map[string]string{"smol-2-Q8_0.gguf": wider, "mmproj.gguf": qwen}, "."},
		{map[string]string{"smol-2-Q8_0.gguf": smolVLM, "mmproj-smol-2-F16.gguf": qwen, "other-mmproj.gguf": suits}, "other-mmproj.gguf"},
		{map[string]string{"smol-2-Q8_0.gguf": smolVLM, "mmproj-BF16.gguf": suits, "mmproj-f16.gguf": suits, "mmproj-Q8_0.gguf": suits},
			"mmproj-f16.gguf"},
		{map[string]string{"smol-2-Q8_0.gguf": smolVLM, "mmproj-smol-1-F16.gguf": suits, "mmproj-smol-2-F32.gguf": suits},
			"mmproj-smol-2-F32.gguf"},
	} {
		if got := filepath.Base(projectorOf(t, filepath.Join(folderOf(t, c.files), "smol-2-Q8_0.gguf"))); got != c.want {
			t.Errorf("%v: got %s", c.files, got)
		}
	}
	dir := folderOf(t, map[string]string{"m.gguf": smolVLM})
	create("mmproj.gguf", "damaged")(t, dir)
	if _, err := checkpoint.Projector(open(t, filepath.Join(dir, "m.gguf"))); err == nil {
		t.Error("a damaged file is not reported")
	}
}

func TestOneProjectorIsDownloadedWithItsModel(t *testing.T) {
	suits := testmodel.EncoderFile(t, "mmproj-idefics3")
	dir := folderOf(t, map[string]string{
		"Q8_0/m-Q8_0.gguf": testmodel.GGUF(t, "encoders/idefics3", ""),
		"mmproj-F16.gguf":  testmodel.EncoderFile(t, "mmproj-gemma4"), "mmproj-BF16.gguf": suits, "mmproj-F32.gguf": suits,
	})
	server, options := serve(t, dir)
	header, missing, err := checkpoint.Peek(t.Context(), hubtest.Repo, options)
	want := must(header, err).Bytes() + must(os.Stat(suits)).Size()
	header.Close()
	if missing.Bytes != want {
		t.Errorf("%d bytes are to be downloaded, want %d", missing.Bytes, want)
	}
	projector := projectorOf(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))
	if present := must(filepath.Glob(snapshotFile(options, "mmproj*"))); len(present) != 1 || filepath.Base(projector) != "mmproj-BF16.gguf" {
		t.Fatalf("got %q of %v", projector, present)
	}
	changeFile(projector, func(data []byte) []byte { return append(data[:len(data)-1], ^data[len(data)-1]) })
	must(pull(t, hubtest.Repo, options))
	server.Close()
	if err := readAll(projectorOf(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))); err != nil {
		t.Errorf("after a pull: %v", err)
	}
}

func TestAConversionsProjectorIsMadeAgain(t *testing.T) {
	_, options := serve(t, testmodel.Dir(t, "encoders/idefics3"))
	model := must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	if _, ok := open(t, model).Metadata.Text("tokenizer.chat_template"); !ok {
		t.Error("the chat template is missing")
	}
	projector := projectorOf(t, model)
	must(0, os.Remove(projector))
	must(checkpoint.Resolve(t.Context(), hubtest.Repo, options))
	changeFile(projector, func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
	must(pull(t, hubtest.Repo, options))
	if err := readAll(projector); err != nil {
		t.Error(err)
	}
}
