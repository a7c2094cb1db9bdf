package main

import (
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/orchestrator"
)

// preferEncoders puts a server's own models that embed or rerank before those of other workers, and of earlier runs.
func preferEncoders(o *orchestrator.Orchestrator, files []node.NamedFile) {
	for purpose, ability := range map[checkpoint.Purpose]client.Ability{checkpoint.Embed: client.Embed, checkpoint.Rerank: client.Rerank} {
		var names []string
		for _, file := range files {
			if checkpoint.PurposeOf(&file.File.Header) == purpose {
				names = append(names, file.Name)
			}
		}
		if len(names) > 0 {
			o.Prefer(ability, names)
		}
	}
}

// vectorLengths has the length of each embedding model's vectors.
func vectorLengths(files ...node.NamedFile) map[string]int {
	lengths := map[string]int{}
	for _, file := range files {
		if checkpoint.PurposeOf(&file.File.Header) == checkpoint.Embed {
			architecture, _ := file.File.Metadata.Text("general.architecture")
			lengths[file.Name], _ = file.File.Metadata.Int(architecture + ".embedding_length")
		}
	}
	return lengths
}
