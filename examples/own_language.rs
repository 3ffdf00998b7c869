// Adds a language of one's own. Each cell is a number, which is added to a lasting total.

use cellkeep::kernel::{
    BoxFuture, CellRequest, Ending, Kernel, KernelSpec, LaunchError, Launcher, Outcome, Turn,
};
use cellkeep::{Builder, CellError, InterruptHandle, Language, Run, Verdict};

struct Adder {
    total: f64,
}

impl Kernel for Adder {
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome> {
        let ending = match cell.code.trim().parse::<f64>() {
            Ok(number) => {
                self.total += number;
                Ending::Completed {
                    value: Some(self.total.to_string()),
                }
            }
            Err(error) => Ending::Raised(CellError::frameless("NotANumber", error.to_string())),
        };
        let verdict = Verdict::kept();
        Box::pin(async { Outcome { ending, verdict } })
    }

    // Every cell ends at once, so there is never anything left to stop.
    fn interrupt(&mut self, _: Turn) -> InterruptHandle {
        let (resolver, handle) = InterruptHandle::new(std::time::Duration::ZERO);
        resolver.resolve(Verdict::kept());
        handle
    }

    fn shutdown(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

struct Adders;

impl Launcher for Adders {
    fn launch(&self, _: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        Box::pin(async { Ok(Box::new(Adder { total: 0.0 }) as _) })
    }

    fn check(&self, _: &KernelSpec) -> Result<String, LaunchError> {
        Ok("an adder".into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sum = Language::named("sum")?;
    let manager = Builder::new().launcher(sum, Adders).start()?;
    for code in ["40", "forty", "2"] {
        let cell = manager.session("a").run(Run::new(sum, code)).await?;
        println!("{} {:?} {:?}", cell.language, cell.state, cell.value);
    }
    println!("{:?}", manager.info().languages.last());
    manager.shutdown().await;
    Ok(())
}
