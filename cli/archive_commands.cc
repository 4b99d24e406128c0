// save and load.
#include "tensord/cli/command.h"
#include "tensord/cli/lifetime_flags.h"
#include "tensord/cli/progress_bar.h"
#include "tensord/formats/file.h"
#include "tensord/formats/safetensors.h"
#include "tensord/formats/tensor_file.h"

namespace tensord::cli {
namespace {

class SaveArchive final : public Command {
 public:
  explicit SaveArchive(CLI::App& parent)
      : Command(parent, "save", "Write stored tensors to one safetensors file") {
    app().add_option("FILE", path_, "PATH.safetensors")->required();
    CLI::Option* names = app().add_option("NAME", names_, "The tensors. Default: all");
    app().add_option("--prefix", prefix_, "Those whose names start with this")->excludes(names);
  }

  absl::Status Run(const Remote& remote) override {
    if (!formats::HasExtension(path_, ".safetensors")) {
      return Invalid("FILE: expected a path that ends in .safetensors, got ", Quoted(path_));
    }
    if (names_.empty()) {
      TD_ASSIGN_OR_RETURN(const auto stored, remote.client.List(prefix_, remote.options));
      for (const v1::TensorInfo& info : stored) names_.push_back(info.name());
    }
    // An empty file must not take the place of an earlier one.
    if (names_.empty()) return absl::NotFoundError("no stored tensor matches; nothing was written");
    std::list<HostTensor> tensors;
    std::vector<std::pair<std::string, const HostTensor*>> named;
    for (const std::string& name : names_) {
      ProgressBar bar;
      TD_ASSIGN_OR_RETURN(HostTensor tensor, remote.client.Get(name, bar.Watching(remote.options)));
      named.emplace_back(name, &tensors.emplace_back(std::move(tensor)));
    }
    return formats::WriteSafetensors(path_, named);
  }

 private:
  std::string path_;
  std::vector<std::string> names_;
  std::string prefix_;
};

class LoadArchive final : public Command {
 public:
  explicit LoadArchive(CLI::App& parent)
      : Command(parent, "load", "Store every tensor of a file, in place of any of the same names") {
    app().add_option("FILE", path_, "PATH.safetensors, PATH.npz or PATH.gguf")->required();
    app().add_option("--prefix", prefix_, "Put this before each name");
  }

  // The whole file is read first, so that a damaged one replaces nothing.
  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const CallOptions options, lifetime_.AddedTo(remote.options));
    TD_ASSIGN_OR_RETURN(const auto archive, formats::OpenArchive(path_));
    if (!archive->shard().empty())
      Warn(Quoted(path_) + " is " + archive->shard() +
           "; load the others too, for the whole model");
    const std::vector<std::string>& names = archive->names();
    std::vector<HostTensor> tensors;
    for (size_t i = 0; i < names.size(); ++i) {
      TD_ASSIGN_OR_RETURN(tensors.emplace_back(),
                          InContext(Quoted(path_) + ": " + Quoted(names[i]), archive->Read(i)));
    }
    for (size_t i = 0; i < names.size(); ++i) {
      ProgressBar bar;
      TD_RETURN_IF_ERROR(InContext(
          absl::StrCat(Quoted(names[i]), ", after ", i, " of ", names.size(), " were stored"),
          remote.client.Put(prefix_ + names[i], tensors[i], bar.Watching(options))));
    }
    return absl::OkStatus();
  }

 private:
  std::string path_;
  std::string prefix_;
  LifetimeFlags lifetime_{app()};
};

}  // namespace

void AddArchiveCommands(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<SaveArchive>(app));
  commands.push_back(std::make_unique<LoadArchive>(app));
}

}  // namespace tensord::cli
