package node_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

func seeingFamilies() []string { return []string{"llama3", "qwen3_5_moe", "gemma4_moe"} }

func aboutPicture(question string, pictures ...[]byte) client.Job {
	message := client.Message{Role: "user", Content: question}
	for _, picture := range pictures {
		message.Images = append(message.Images, client.Image{Data: picture})
	}
	return client.Job{
		Messages: []client.Message{message}, MaxTokens: new(40), IgnoreEOS: true, Seed: new(int64(1)), Logprobs: new(2), Date: "2025-01-02",
	}
}

func jobsWithPictures(t *testing.T) (jobs []client.Job) {
	for i := range 5 {
		jobs = append(jobs, aboutPicture(strings.Repeat("What? ", i+1), testmodel.PNG(t, 90-9*i, 20+i, i)))
	}
	return append(jobs, aboutPicture("Both?", testmodel.PNG(t, 50, 10, 7), testmodel.PNG(t, 10, 50, 8)))
}

func startSeeing(t *testing.T, family, transfer string) *node.Node {
	return start(t, testmodel.Seeing(t, family), node.Local{
		Vision: node.VisionAuto, Engine: engine.Config{Threads: 1, MemoryBytes: 1 << 30}, Worker: stages.Config{Transfer: transfer},
	})
}

func TestEncodeHasItsOwnStatsAndMovesNoOtherStage(t *testing.T) {
	for transfer, transport := range map[string]string{"auto": "local", "shm": "shm", "nats": "nats"} {
		n, picture := startSeeing(t, "llama3", transfer), testmodel.PNG(t, 60, 50, 1)
		first := run(t, n, aboutPicture("What is it?", picture))
		var names []string
		for position, stage := range first.Stats.Stages {
			names = append(names, stage.Name)
			if stage.ID != position {
				t.Errorf("%s: %s is number %d in place %d", transfer, stage.Name, stage.ID, position)
			}
		}
		if !slices.Equal(names, []string{"prefill", "decode", "postprocess", "encode"}) {
			t.Fatalf("%s: the stages are %v", transfer, names)
		}
		const tiles, rowBytes = 5, 4 * 64
		figures, edge, ledger := first.Stats.Stages[3].Figures, first.Stats.Edges[0], first.Stats.Ledger
		if figures["images"].Value != 1 || figures["pixels"].Value != 60*50 || figures["encoded_tiles"].Value != tiles {
			t.Errorf("%s: the figures are %v", transfer, figures)
		}
		if edge.FromStage != 3 || edge.ToStage != 0 || edge.Transport != transport || edge.SizeBytes == 0 || edge.SizeBytes%(tiles*rowBytes) != 0 {
			t.Errorf("%s: the edge is %+v", transfer, edge)
		}
		if ledger["encode"] <= 0 || ledger["prefill"] <= 0 || ledger.TotalMS() > 1.001*first.Stats.E2E.TotalMS {
			t.Errorf("%s: the ledger of %v ms is %v", transfer, first.Stats.E2E.TotalMS, ledger)
		}

		waitUntilIdle(t, n)
		second := run(t, n, aboutPicture("And its colour?", picture)).Stats
		if second.Stages[3].Figures["encoded_tiles"] != (metrics.Figure{Merge: metrics.Sum}) || second.Edges[0].SizeBytes != 0 {
			t.Errorf("%s: a second question has %v and %+v", transfer, second.Stages[3].Figures, second.Edges[0])
		}
		other := run(t, n, aboutPicture("What is it?", testmodel.PNG(t, 60, 50, 2)))
		if other.Stats.Stages[3].Figures["encoded_tiles"].Value != tiles || other.Logprobs[0].Top[0].Logprob == first.Logprobs[0].Top[0].Logprob {
			t.Errorf("%s: another picture of the same size was taken for the first", transfer)
		}

		for _, final := range []client.StageRef{"0", "prefill"} {
			job := aboutPicture("What is it?", picture)
			job.FinalStage = final
			if got := run(t, n, job); !slices.Equal(got.Tokens, first.Tokens[:1]) {
				t.Errorf("%s: final_stage %s gives %v", transfer, final, got.Tokens)
			}
		}
		if text := run(t, n, aboutPicture("No picture")); len(text.Stats.Stages) != 3 {
			t.Errorf("%s: a job without images went through %d stages", transfer, len(text.Stats.Stages))
		}
	}
}

// A model with a state can go on only from where it saved one, and a picture may end anywhere in a page.
func TestASecondQuestionEncodesNothing(t *testing.T) {
	for _, family := range seeingFamilies() {
		path := testmodel.Seeing(t, family)
		cold := start(t, path, node.Local{Vision: node.VisionOn, Engine: engine.Config{Threads: 1, Prefix: engine.PrefixOptions{IsOff: true}}})
		for _, transfer := range []string{"auto", "nats"} {
			n := startSeeing(t, family, transfer)
			for length := 0; length < kv.PagePositions; length += 5 {
				for i, question := range []string{strings.Repeat("What? ", 1+length/2), "And its colour?", strings.Repeat("Why? ", 30)} {
					job := aboutPicture(question, testmodel.PNG(t, 60, 50, length))
					job.Messages = slices.Insert(job.Messages, 0, client.Message{Role: "system", Content: strings.Repeat("?", 1+length)})
					job.MaxTokens = new(2)
					got := run(t, n, job)
					if tiles := got.Stats.Stages[3].Figures["encoded_tiles"].Value; (tiles > 0) != (i == 0) {
						t.Errorf("%s by %s, after %d characters: question %d encodes %v tiles", family, transfer, length, i+1, tiles)
					}
					sameResults(t, []client.Result{got}, []client.Result{run(t, cold, job)})
					waitUntilIdle(t, n)
				}
			}
		}
	}
}

func TestAPictureThatIsScaledDownIsNamed(t *testing.T) {
	for _, family := range seeingFamilies() {
		job := aboutPicture("What is it?", testmodel.PNG(t, 60, 50, 1))
		whole := run(t, startSeeing(t, family, "auto"), job)
		got := run(t, start(t, testmodel.Seeing(t, family), node.Local{Vision: node.VisionOn, Pictures: vision.Options{MostRows: 9}}), job)
		if len(whole.Warnings) != 0 || got.Usage.PromptTokens >= whole.Usage.PromptTokens || len(got.Warnings) != 1 ||
			!strings.HasPrefix(got.Warnings[0], "image 1 was scaled down") {
			t.Errorf("%s: got %+v and %q, and without a limit %+v and %q", family, got.Usage, got.Warnings, whole.Usage, whole.Warnings)
		}
	}
}

// claiming returns a PNG file whose header gives another size. Decoding it would find it damaged.
func claiming(png []byte, width, height uint32) []byte {
	png = slices.Clone(png)
	binary.BigEndian.PutUint32(png[16:], width)
	binary.BigEndian.PutUint32(png[20:], height)
	binary.BigEndian.PutUint32(png[29:], crc32.ChecksumIEEE(png[12:29]))
	return png
}

func TestBadPicturesGetCodedErrors(t *testing.T) {
	good := testmodel.PNG(t, 60, 50, 1)
	for _, transfer := range []string{"auto", "nats"} {
		n := startSeeing(t, "qwen3_5_moe", transfer)
		for _, c := range []struct {
			job  client.Job
			code *client.Error
			want string
		}{
			{aboutPicture("?", good, []byte("not a picture")), client.ErrInvalidJob, "image 2: the picture is not supported"},
			{aboutPicture("?", good[:len(good)-30]), client.ErrInvalidJob, "image 1: the picture is damaged"},
			{aboutPicture("?", testmodel.PNG(t, 402, 2, 1)), client.ErrInvalidJob, "at most 200 times"},
			{aboutPicture("?", claiming(good, 8000, 8000)), client.ErrInvalidJob, "raise --memory"},
			{aboutPicture("?", claiming(good, 9000, 9000)), client.ErrInvalidJob, "the most is 67108864"},
			{aboutPicture("?", slices.Repeat([][]byte{good}, 65)...), client.ErrInvalidJob, "65 images, and the limit is 64"},
			{aboutPicture(strings.Repeat("? ", 400), slices.Repeat([][]byte{good}, 64)...), client.ErrContextExceeded, "2048"},
		} {
			got := n.Orchestrator.Run(t.Context(), c.job, nil)
			if !errors.Is(got.Err(), c.code) || !strings.Contains(got.Error.Message, c.want) {
				t.Errorf("%s: got %v, want %v with %q", transfer, got.Err(), c.code, c.want)
			}
		}
		run(t, n, aboutPicture("Still there?", good))
	}
	blind := start(t, testmodel.Seeing(t, "llama3"), node.Local{Vision: node.VisionOff, Engine: engine.Config{Threads: 1}})
	if err := blind.Orchestrator.Run(t.Context(), aboutPicture("?", good), nil).Err(); !errors.Is(err, client.ErrInvalidJob) ||
		!strings.Contains(err.Error(), "can see images") {
		t.Errorf("a model that cannot see gives %v", err)
	}
}
