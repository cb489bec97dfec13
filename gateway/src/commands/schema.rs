use super::{Outcome, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to describe
    #[arg(value_enum, default_value = "gateway")]
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Gateway,
    System,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let schema = match arguments.file {
        File::Gateway => gateway_policy::gateway_schema(),
        File::System => gateway_policy::system_schema(),
    };
    print(format!("{schema:#}\n"))
}
