package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/schemafile"
	"github.com/sluice/sluice/internal/picture"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

var reasoningEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// jobFlags are the fields of a job that the command line can set. For a file of jobs they are defaults.
type jobFlags struct {
	flags    *pflag.FlagSet
	defaults client.Job // its pointers count only if their flags were given
	system   string
	timeout  time.Duration

	imagePaths []string
	images     []client.Image // once prepare has read them

	schemaPath string
	schema     *schemafile.Schema // once prepare has read it
}

func (f *jobFlags) register(flags *pflag.FlagSet) {
	defer promptGroup.open(flags)()
	f.flags = flags
	j := &f.defaults
	j.MaxTokens = flags.IntP("max-tokens", "n", 0, "max tokens to generate (default: until the context is full)")
	flags.StringVar(&f.system, "system", "", "system `prompt`")
	flags.Var(filePath(&f.schemaPath, "", "json"), "schema", "JSON Schema that each answer must follow; its properties become a table's columns")
	flags.StringArrayVar(&f.imagePaths, "image", nil, "a `picture` in a PNG, JPEG, WebP or GIF file, to put before the prompt; may be repeated")
	flags.BoolVar(&j.Raw, "raw", false, "complete the prompt as it is, without the chat template")
	flags.StringArrayVar((*[]string)(&j.Stop), "stop", nil, "end the answer before this `text`; may be repeated")
	j.Logprobs = flags.Int("logprobs", 0, "add log-probabilities to the JSON result, with this many alternatives per token")
	flags.StringVar(&j.ReasoningEffort, "reasoning-effort", "",
		"the `level` of reasoning: "+strings.Join(reasoningEfforts, ", ")+" (default: the chat template's)")
	flags.StringVar(&j.Date, "date", "", "the date that the chat template sees, as `YYYY-MM-DD` (default: today)")
	f.registerSampling(flags)
	f.registerLimits(flags)
}

func (f *jobFlags) registerSampling(flags *pflag.FlagSet) {
	defer samplingGroup.open(flags)()
	j := &f.defaults
	j.Temperature = flags.Float64("temperature", 0, "sampling temperature; 0 is greedy (default: the model's, else 1)")
	j.Seed = flags.Int64("seed", 0, "the same seed gives the same answer (default: random)")
	j.TopP = flags.Float64("top-p", 0, "top-p (nucleus) sampling; 1 is off (default: the model's, else 0.95)")
	j.TopK = flags.Int("top-k", 0, "top-k sampling; 0 is off (default: the model's, else 64)")
	j.MinP = flags.Float64("min-p", 0, "min-p sampling; 0 is off (default: the model's, else 0)")
	j.RepetitionPenalty = flags.Float64("repetition-penalty", 0,
		"penalizes tokens of prompt and answer (default: the model's, else 1)")
	flags.Float64Var(&j.PresencePenalty, "presence-penalty", 0, "subtracted once from the logit of each token in the answer")
	flags.Float64Var(&j.FrequencyPenalty, "frequency-penalty", 0, "subtracted from a token's logit for each use in the answer")
	flags.BoolVar(&j.IgnoreEOS, "ignore-eos", false, "keep generating after the end-of-sequence token")
}

func (f *jobFlags) registerLimits(flags *pflag.FlagSet) {
	defer jobGroup.open(flags)()
	j := &f.defaults
	flags.Var(duration(&f.timeout, 0), "timeout", "fail a job that takes longer (default: none)")
	flags.IntVar(&j.Priority, "priority", 0, "waiting jobs with a lower number run first")
	flags.StringVar((*string)(&j.FinalStage), "final-stage", "", "end the job after this `stage` of the pipeline")
}

// prepare reads the schema, and finds a value out of range before a model is loaded for it.
func (f *jobFlags) prepare(a *app) (err error) {
	if f.schemaPath != "" {
		if f.schema, err = schemafile.Read(f.schemaPath); err != nil {
			return wrongCall("--schema: %w", err)
		}
		for _, warning := range f.schema.Warnings {
			a.log.Warn(warning, "file", f.schemaPath)
		}
	}
	if err := f.readImages(); err != nil {
		return wrongCall("--image: %w", err)
	}
	if f.defaults.Raw && f.system != "" {
		return wrongCall("--system needs the chat template, which --raw leaves out")
	}
	if f.defaults.Raw && f.defaults.ReasoningEffort != "" {
		return wrongCall("--reasoning-effort needs the chat template, which --raw leaves out")
	}
	if !utf8.ValidString(f.system + "\n" + strings.Join(f.defaults.Stop, "\n")) { // JSON would replace the bytes in silence
		return wrongCall("--system and --stop must be valid UTF-8")
	}
	job := f.fill(client.Job{Prompt: client.Prompt{Text: "any"}})
	if err := job.Validate(); err != nil {
		return wrongCall("%s", protocol.AsError(err, client.ErrInvalidJob).Message)
	}
	return nil
}

func (f *jobFlags) readImages() error {
	for _, path := range f.imagePaths {
		switch {
		case f.defaults.Raw:
			return errors.New("it needs the chat template, which --raw leaves out")
		case strings.Contains(path, "://"):
			return fmt.Errorf("%.80s is a URL, and Sluice fetches none: download the file first", path)
		}
		data, err := readAtMost(path, picture.MaxBytes+1)
		if err != nil {
			return err
		}
		if _, err := picture.ReadHeader(data); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		f.images = append(f.images, client.Image{Data: data})
		if f.imageBytes() > wire.MaxJobBytes*3/4 {
			return fmt.Errorf("in base64, the files are over a job's limit of %d bytes", wire.MaxJobBytes)
		}
	}
	return nil
}

func readAtMost(path string, bytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, bytes))
}

func (f *jobFlags) imageBytes() (bytes int64) {
	for _, image := range f.images {
		bytes += int64(len(image.Data))
	}
	return bytes
}

// fill sets the fields that job leaves open.
func (f *jobFlags) fill(job client.Job) client.Job {
	job.Model, job.Priority = cmp.Or(job.Model, f.defaults.Model), cmp.Or(job.Priority, f.defaults.Priority)
	if f.timeout != 0 {
		fillPointer(f.flags, "timeout", &job.TimeoutSeconds, f.timeout.Seconds())
	}
	if job.Embed != nil || job.Rerank != nil { // the other flags are for the jobs of a file that generate text
		return job
	}
	fillPointer(f.flags, "max-tokens", &job.MaxTokens, *f.defaults.MaxTokens)
	fillPointer(f.flags, "temperature", &job.Temperature, *f.defaults.Temperature)
	fillPointer(f.flags, "top-p", &job.TopP, *f.defaults.TopP)
	fillPointer(f.flags, "top-k", &job.TopK, *f.defaults.TopK)
	fillPointer(f.flags, "min-p", &job.MinP, *f.defaults.MinP)
	fillPointer(f.flags, "repetition-penalty", &job.RepetitionPenalty, *f.defaults.RepetitionPenalty)
	fillPointer(f.flags, "seed", &job.Seed, *f.defaults.Seed)
	fillPointer(f.flags, "logprobs", &job.Logprobs, *f.defaults.Logprobs)
	job.PresencePenalty = cmp.Or(job.PresencePenalty, f.defaults.PresencePenalty)
	job.FrequencyPenalty = cmp.Or(job.FrequencyPenalty, f.defaults.FrequencyPenalty)
	job.IgnoreEOS = job.IgnoreEOS || f.defaults.IgnoreEOS
	job.Raw = job.Raw || f.defaults.Raw && job.Messages == nil
	job.Date = cmp.Or(job.Date, f.defaults.Date)
	job.FinalStage = cmp.Or(job.FinalStage, f.defaults.FinalStage)
	if f.schema != nil && job.ResponseFormat == nil {
		job.ResponseFormat = f.schema.Format
	}
	if job.Stop == nil {
		job.Stop = f.defaults.Stop
	}
	isChat := !job.Raw && job.Prompt.Tokens == nil
	if isChat {
		job.ReasoningEffort = cmp.Or(job.ReasoningEffort, f.defaults.ReasoningEffort)
	}
	if (f.system != "" || f.images != nil) && isChat && job.Messages == nil {
		if f.system != "" {
			job.Messages = []client.Message{{Role: "system", Content: f.system}}
		}
		if job.Prompt.Text != "" || f.images != nil {
			job.Messages = append(job.Messages, client.Message{Role: "user", Content: job.Prompt.Text, Images: f.images})
			job.Prompt.Text = ""
		}
	}
	return job
}

func fillPointer[T any](flags *pflag.FlagSet, name string, field **T, value T) {
	if *field == nil && flags.Changed(name) {
		*field = &value
	}
}
