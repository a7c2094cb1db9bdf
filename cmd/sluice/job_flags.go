package main

import (
	"cmp"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
)

// jobFlags are the fields of a job that the command line can set. For a file of jobs they are defaults.
type jobFlags struct {
	flags  *pflag.FlagSet
	system string

	maxTokens, topK, logprobs, priority int
	temperature, topP, minP, repetition float64
	presence, frequency                 float64
	seed                                int64
	timeout                             time.Duration
	stop                                []string
	raw, ignoreEOS                      bool
	date, finalStage                    string
}

func (f *jobFlags) register(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.system, "system", "", "system `message` before the prompt")
	flags.BoolVar(&f.raw, "raw", false, "keep the prompt out of the chat template")
	flags.IntVarP(&f.maxTokens, "max-tokens", "n", 0, "most tokens of an answer (default: the rest of the context)")
	flags.Float64Var(&f.temperature, "temperature", 0, "0 is greedy (default: the model's, else 1)")
	flags.Float64Var(&f.topP, "top-p", 0, "keep the likeliest tokens that together have this probability (default: the model's, else 0.95)")
	flags.IntVar(&f.topK, "top-k", 0, "keep this many tokens; 0 keeps all (default: the model's, else 64)")
	flags.Float64Var(&f.minP, "min-p", 0, "drop tokens below this share of the likeliest one's probability")
	flags.Float64Var(&f.repetition, "repetition-penalty", 0, "divides the logits of tokens in prompt and answer; 1 is none")
	flags.Float64Var(&f.presence, "presence-penalty", 0, "taken once from the logits of tokens in the answer")
	flags.Float64Var(&f.frequency, "frequency-penalty", 0, "taken from a token's logit for each time that it is in the answer")
	flags.Int64Var(&f.seed, "seed", 0, "the same seed gives the same answer (default: random)")
	flags.StringArrayVar(&f.stop, "stop", nil, "end the answer before this `text`; may be repeated")
	flags.BoolVar(&f.ignoreEOS, "ignore-eos", false, "go on after the model's end token")
	flags.IntVar(&f.logprobs, "logprobs", 0, "put log-probabilities in the result, with this many alternatives")
	flags.StringVar(&f.date, "date", "", "the chat template's date, as `YYYY-MM-DD` (default: today)")
	flags.StringVar(&f.finalStage, "final-stage", "", "end the job after this `stage`")
	flags.IntVar(&f.priority, "priority", 0, "jobs with a lower one go first")
	flags.Var(duration(&f.timeout, 0), "timeout", "fail a job that takes longer (default: none)")
}

// check finds a value out of range before a model is loaded for it.
func (f *jobFlags) check() error {
	if f.raw && f.system != "" {
		return wrongCall("--system needs the chat template, which --raw leaves out")
	}
	job := f.fill(client.Job{Prompt: client.Prompt{Text: "any"}})
	if err := job.Validate(); err != nil {
		return wrongCall("%s", client.AsError(err, client.ErrInvalidJob).Message)
	}
	return nil
}

// fill sets the fields that job leaves open.
func (f *jobFlags) fill(job client.Job) client.Job {
	fillPointer(f.flags, "max-tokens", &job.MaxTokens, f.maxTokens)
	fillPointer(f.flags, "temperature", &job.Temperature, f.temperature)
	fillPointer(f.flags, "top-p", &job.TopP, f.topP)
	fillPointer(f.flags, "top-k", &job.TopK, f.topK)
	fillPointer(f.flags, "min-p", &job.MinP, f.minP)
	fillPointer(f.flags, "repetition-penalty", &job.RepetitionPenalty, f.repetition)
	fillPointer(f.flags, "seed", &job.Seed, f.seed)
	fillPointer(f.flags, "logprobs", &job.Logprobs, f.logprobs)
	if f.timeout != 0 {
		fillPointer(f.flags, "timeout", &job.TimeoutSeconds, f.timeout.Seconds())
	}
	job.PresencePenalty = cmp.Or(job.PresencePenalty, f.presence)
	job.FrequencyPenalty = cmp.Or(job.FrequencyPenalty, f.frequency)
	job.Priority = cmp.Or(job.Priority, f.priority)
	job.IgnoreEOS = job.IgnoreEOS || f.ignoreEOS
	job.Raw = job.Raw || f.raw && job.Messages == nil
	job.Date = cmp.Or(job.Date, f.date)
	job.FinalStage = cmp.Or(job.FinalStage, client.StageRef(f.finalStage))
	if job.Stop == nil {
		job.Stop = f.stop
	}
	if f.system != "" && !job.Raw && job.Messages == nil && job.Prompt.Tokens == nil {
		job.Messages = []client.Message{{Role: "system", Content: f.system}}
		if job.Prompt.Text != "" {
			job.Messages = append(job.Messages, client.Message{Role: "user", Content: job.Prompt.Text})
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
